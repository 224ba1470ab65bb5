package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/launcher"
)

// pythonVariable names the interpreter whose environment holds this command. The wheel's entry point sets it.
const pythonVariable = "_TUTTI_PYTHON"

// resolve returns the words that a rank is started with, and the path of the first. As under
// torchrun, a Python script or module gets an interpreter.
func resolve(job Job) (words []string, path string, err error) {
	words, name := job.Command, job.Command[0]
	path, err = exec.LookPath(name)
	if script := filepath.Ext(name) == ".py"; job.Module && script {
		return nil, "", fmt.Errorf("-m takes a module, but %q is a script; leave out -m or the .py", name)
	} else if job.Module {
		return underPython(slices.Concat([]string{"-m"}, words))
	} else if script {
		if _, missing := os.Stat(name); missing == nil {
			return underPython(words)
		} else if cause := (*fs.PathError)(nil); err != nil && errors.As(missing, &cause) { // not a program on PATH either
			return nil, "", fmt.Errorf("cannot open the script %q: %w", name, cause.Err)
		}
	}
	if lookup := (*exec.Error)(nil); errors.As(err, &lookup) {
		return nil, "", fmt.Errorf("cannot run %q: %w; give the path of an executable, or an interpreter before a script", name, lookup.Err)
	}
	return words, path, err
}

func underPython(arguments []string) (words []string, path string, err error) {
	// An interpreter finds its environment from its first word, so that is the whole path.
	if path, err = findPython(); err != nil {
		return nil, "", err
	}
	return slices.Concat([]string{path, "-u"}, arguments), path, nil
}

func findPython() (string, error) {
	for _, variable := range []string{"PYTHON_EXEC", pythonVariable} {
		if name := os.Getenv(variable); name != "" {
			path, err := exec.LookPath(name)
			if err != nil {
				return "", fmt.Errorf("%s names no interpreter: %w", variable, err)
			}
			return path, nil
		}
	}
	for _, name := range []string{"python3", "python"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("neither python3 nor python is on PATH; activate an environment, or set PYTHON_EXEC")
}

// launchers are programs and Python modules that start ranks, each with the word that makes it do so.
var launchers = []string{
	"torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate launch", "accelerate-launch",
	"accelerate.commands.launch", "deepspeed", "horovodrun", "mpirun", "mpiexec", "srun", "tutti run",
}

// nestedLauncher returns the launcher that a command starts, or "".
func nestedLauncher(words []string) string {
	if strings.HasPrefix(filepath.Base(words[0]), "python") {
		// The interpreter's flags, -m among them, come before the script or module.
		first := slices.IndexFunc(words[1:], func(word string) bool { return !strings.HasPrefix(word, "-") })
		if first < 0 {
			return ""
		}
		words = words[1+first:]
	}
	names := []string{filepath.Base(words[0])}
	if len(words) > 1 {
		names = append(names, names[0]+" "+words[1])
	}
	if i := slices.IndexFunc(names, func(name string) bool { return slices.Contains(launchers, name) }); i >= 0 {
		return names[i]
	}
	return ""
}

// nestingWarnings tell of a launcher inside or around this one. Either multiplies the job, and the
// copies would train without each other in silence.
func nestingWarnings(words []string) (warnings []string) {
	if name := nestedLauncher(words); name != "" {
		warnings = append(warnings, name+" is a launcher too, so each rank will start a job of its own; give `tutti run` the script itself")
	}
	if outer, _ := launcher.Detect(); outer.Size > 1 {
		warnings = append(warnings, fmt.Sprintf(
			"the environment shows that another launcher started this as one of %d ranks, each of which will start a job of its own; use one launcher", outer.Size))
	}
	return warnings
}
