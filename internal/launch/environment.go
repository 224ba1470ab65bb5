package launch

import (
	"crypto/rand"
	"strconv"
	"strings"

	"github.com/tutti/tutti/internal/settings"
)

const masterAddress = "127.0.0.1"

// An environment maps variables to their values.
type environment map[string]string

// jobEnvironment returns what all ranks share: the inherited variables and a fresh identity.
func jobEnvironment(job Job, inherited []string) environment {
	env := environment{"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
	for _, entry := range inherited {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env[name] = value
		}
	}
	delete(env, supervisorVariable)
	delete(env, pythonVariable)
	delete(env, settings.ReplacementVariable)
	// These describe an outer torchrun. With the first, PyTorch would wait for a store that nobody serves.
	delete(env, "TORCHELASTIC_USE_AGENT_STORE")
	delete(env, "TORCHELASTIC_ERROR_FILE")

	id := strings.ToLower(rand.Text())
	env[settings.JobVariable] = id
	env[settings.SecretVariable] = rand.Text()
	env["TORCHELASTIC_RUN_ID"] = id
	env["TORCHELASTIC_RESTART_COUNT"] = "0"
	env["TORCHELASTIC_MAX_RESTARTS"] = "0"
	env["MASTER_ADDR"] = masterAddress
	env["MASTER_PORT"] = strconv.Itoa(job.MasterPort)
	env["ROLE_NAME"] = "default"
	return env
}

// forRank returns one rank's variables. Ranks are dealt into nodes no larger than the number of
// GPUs, so that LOCAL_RANK always names a device.
func (env environment) forRank(job Job, rank int) []string {
	perNode := job.Ranks
	if job.GPUs > 0 {
		perNode = min(perNode, job.GPUs)
	}
	node := rank / perNode
	place := map[string]int{
		"RANK":             rank,
		"WORLD_SIZE":       job.Ranks,
		"ROLE_RANK":        rank,
		"ROLE_WORLD_SIZE":  job.Ranks,
		"LOCAL_RANK":       rank % perNode,
		"LOCAL_WORLD_SIZE": min(perNode, job.Ranks-node*perNode),
		"GROUP_RANK":       node,
		"GROUP_WORLD_SIZE": (job.Ranks + perNode - 1) / perNode,
	}
	var entries []string
	for name, value := range env {
		if _, replaced := place[name]; !replaced {
			entries = append(entries, name+"="+value)
		}
	}
	for name, value := range place {
		entries = append(entries, name+"="+strconv.Itoa(value))
	}
	return entries
}
