package dist

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// installer returns a user for a test that builds everything, which is too slow for every `go test`.
func installer(t *testing.T) user {
	t.Helper()
	if os.Getenv("TEST_INSTALL") != "1" {
		t.Skip("builds and installs Tutti; set TEST_INSTALL=1 to run it")
	}
	return newUser(t)
}

func TestInstallTheWheel(t *testing.T) {
	u := installer(t)
	python, checkout := u.venv(), u.publish()
	stale := filepath.Join(checkout, "dist", "tutti-0.0.1-py3-none-linux_"+u.run("uname", "-m")+".whl")
	must(t, os.Mkdir(filepath.Dir(stale), 0o700))
	must(t, os.WriteFile(stale, nil, 0o600))
	u.in(checkout).run("git", "tag", "v1.2.0-rc.3")
	listed := u.in(filepath.Join(checkout, "docs")).with("CGO_ENABLED=0").run("go", "run", "-trimpath", "../cmd/tutti", "build")
	wheel := strings.Replace(stale, "0.0.1", "1.2.0rc3", 1)
	u.sees(listed, 1, wheel)
	u.run("test", "!", "-e", stale)

	// Nothing may lead back to the checkout, and the folder works wherever it is put.
	u.run("mv", filepath.Dir(wheel), "moved")
	must(t, os.RemoveAll(checkout))
	u.runsC(u.path("moved/bin/tutti"), u.path("moved"))
	tutti, home := u.pipInstall(python, filepath.Join("moved", filepath.Base(wheel)))
	must(t, os.RemoveAll(u.path("moved")))
	u.sees(u.run(tutti, "--version"), 1, "tutti v1.2.0-rc.3")
	u.runsC(tutti, home)
	u.trains(tutti, home)
}

func TestInstallWithPipFromGit(t *testing.T) {
	u := installer(t)
	python, repository := u.venv(), u.publish()
	commit := u.in(repository).run("git", "rev-parse", "--short=12", "HEAD")
	tutti, home := u.pipInstall(python, "git+file://"+repository)
	must(t, os.RemoveAll(repository))
	u.sees(u.run(python, "-m", "pip", "show", "tutti"), 1, "+g"+commit+"\n")
	u.runsC(tutti, home)
	u.trains(tutti, home)
}

func TestInstallASourceArchive(t *testing.T) {
	u := installer(t)
	python, checkout := u.venv(), u.publish()
	u.in(checkout).run("git", "tag", "v1.2.0")
	u.in(checkout).with("PYTHONPATH=python").run(python, "-c", "import build_backend, sys; build_backend.build_sdist(sys.argv[1])", u.dir)
	must(t, os.RemoveAll(checkout))
	tutti, home := u.pipInstall(python, "tutti-1.2.0.tar.gz")
	u.sees(u.run(tutti, "--version"), 1, "tutti v1.2.0")
	u.runsC(tutti, home)
}

func TestInstallWithGo(t *testing.T) {
	u := installer(t)
	repository := u.publish()
	// Tutti comes from the repository and its dependencies from this machine's module cache. A cache
	// of its own keeps the made-up version out of that one.
	u.in(repository).run("go", "mod", "download")
	u = u.with("GOPROXY=file://"+u.run("go", "env", "GOMODCACHE")+"/cache/download", "GOPRIVATE="+modulePath, "GOSUMDB=off",
		"GOMODCACHE="+u.path("modules"), "GOBIN="+u.path("go/bin"), "GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath)
	u.run("go", "install", modulePath+"/cmd/tutti@latest")
	must(t, os.RemoveAll(repository))
	tutti := u.path("go/bin/tutti")
	u.sees(u.run(tutti, "bench", "all_reduce", "--sizes", "1K", "-n", "1", "--csv"), 1, ",2,all_reduce,1024,")
	u.sees(u.exits(2, tutti, "run", "-n", "2", "--nccl", "tutti", "true"), 1, "`tutti build`")

	listed := u.run(tutti, "build")
	version := u.run(tutti, "--version")
	home := filepath.Join(u.path("data/tutti"), strings.TrimPrefix(version, "tutti "))
	u.sees(u.run(filepath.Join(home, CommandFile), "--version"), 1, version)
	u.runsC(tutti, home)

	python := u.venv()
	_, packaged := u.pipInstall(python, listed[strings.LastIndexByte(listed, '\n')+1:])
	u.with("PYTHON_EXEC="+python).trains(tutti, packaged)
}
