package dist

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A user runs commands in a folder outside the checkout, with nothing of Tutti's in the environment.
type user struct {
	t   *testing.T
	dir string
	env []string
}

func newUser(t *testing.T) user {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	must(t, os.CopyFS(dir, os.DirFS("testdata")))
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"TUTTI_", "GIT_", "PYTHON", "LD_PRELOAD="}, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
	return user{t, dir, append(env, "XDG_DATA_HOME="+filepath.Join(dir, "data"), "CUDA_VISIBLE_DEVICES=",
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_ALLOW_PROTOCOL=file", "PIP_NO_INDEX=1", "PIP_NO_CACHE_DIR=1", "PIP_DISABLE_PIP_VERSION_CHECK=1")}
}

func (u user) in(dir string) user      { return user{u.t, dir, u.env} }
func (u user) with(env ...string) user { return user{u.t, u.dir, slices.Concat(u.env, env)} }
func (u user) path(name string) string { return filepath.Join(u.dir, name) }

// exits runs a command, checks its status and returns all its output.
func (u user) exits(status int, words ...string) string {
	u.t.Helper()
	command := exec.CommandContext(u.t.Context(), words[0], words[1:]...)
	command.Dir, command.Env = u.dir, append(slices.Clone(u.env), "PWD="+u.dir)
	output, err := command.CombinedOutput()
	if command.ProcessState.ExitCode() != status {
		u.t.Fatalf("%q: want status %d, got %v:\n%s", words, status, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (u user) run(words ...string) string {
	u.t.Helper()
	return u.exits(0, words...)
}

// sees checks how often an output holds each text.
func (u user) sees(output string, times int, texts ...string) {
	u.t.Helper()
	for _, text := range texts {
		if strings.Count(output, text) != times {
			u.t.Errorf("want %q %d times in:\n%s", text, times, output)
		}
	}
}

// needs skips the test for a reason that is not nil, or fails it if the variable forbids skipping.
func (u user) needs(variable, what string, reason error) {
	u.t.Helper()
	if reason != nil && os.Getenv(variable) == "1" {
		u.t.Fatalf("%s is 1, but the test lacks %s: %v", variable, what, reason)
	} else if reason != nil {
		u.t.Skipf("needs %s: %v", what, reason)
	}
}

// publish commits the checkout, as it is on disk, to a new repository and returns its path.
func (u user) publish() string {
	u.t.Helper()
	checkout, repository := filepath.Join("..", ".."), u.path("repository")
	u.needs("REQUIRE_C", "Go and a C compiler", checkTools())
	files, err := exec.Command("git", "-C", checkout, "ls-files", "-z", "--cached", "--others", "--exclude-standard").Output()
	u.needs("REQUIRE_C", "git, and a checkout", err)
	for file := range strings.SplitSeq(strings.TrimSuffix(string(files), "\x00"), "\x00") {
		data, err := os.ReadFile(filepath.Join(checkout, file))
		if errors.Is(err, os.ErrNotExist) { // deleted, but not yet in git
			continue
		}
		to := filepath.Join(repository, file)
		must(u.t, errors.Join(err, os.MkdirAll(filepath.Dir(to), 0o700), os.WriteFile(to, data, 0o600)))
	}
	author := u.in(repository)
	author.run("git", "init", "--quiet")
	author.run("git", "add", "--all")
	author.run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message=Publish")
	return repository
}

// venv makes an environment that sees the PyTorch and pip of python3, and returns its interpreter.
func (u user) venv() (python string) {
	u.t.Helper()
	const probe = "import importlib.util as u; exit(not all(map(u.find_spec, ['torch', 'pip', 'venv'])))"
	u.needs("REQUIRE_PYTORCH", "a python3 on PATH with PyTorch and pip", exec.Command("python3", "-c", probe).Run())
	u.run("python3", "-m", "venv", "--without-pip", "--system-site-packages", "venv")
	return u.path("venv/bin/python")
}

// pipInstall installs into the venv, even if its base has Tutti too, and returns the command and its home.
func (u user) pipInstall(python, requirement string) (tutti, home string) {
	u.t.Helper()
	u.run(python, "-m", "pip", "install", "--ignore-installed", requirement)
	return u.path("venv/bin/tutti"), filepath.Join(u.run(python, "-c", "import sysconfig; print(sysconfig.get_path('platlib'))"), "tutti")
}

// runsC checks that a C program works with the header and both libraries of a home.
func (u user) runsC(tutti, home string) {
	u.t.Helper()
	lib := filepath.Dir(filepath.Join(home, LibraryFile))
	u.run(append(cCompiler(), "-Wall", "-Werror", "-I", filepath.Join(home, "include"), "-o", "sum", "sum.c", "-L", lib, "-Wl,-rpath,"+lib, "-ltutti", "-ldl")...)
	output := u.run(tutti, "run", "-n", "3", "--nccl", "tutti", "./sum")
	u.sees(output, 3, "] sum 6\n", "] preloaded "+filepath.Join(home, DropInFile)+"\n", "] without a GPU: tutti: ")
	u.sees(output, 0, "did not load")
	u.run("test", "-x", filepath.Join(home, engineFile))
}

// trains checks that PyTorch finds the backend, and that the backend finds the library of a home.
func (u user) trains(tutti, home string) {
	u.t.Helper()
	u.sees(u.run(tutti, "run", "-n", "2", "train.py")+"\n", 2, "] gradient 1.5\n", "] loaded "+filepath.Join(home, LibraryFile)+"\n")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
