// Package browsertest opens a page in headless Chromium.
package browsertest

import (
	"context"
	"encoding/json"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"
)

func findChromium(t *testing.T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("REQUIRE_CHROMIUM") != "" {
		t.Fatal("REQUIRE_CHROMIUM is set, but Chromium is not on PATH")
	}
	t.Skip("Chromium is not on PATH")
	return ""
}

// Browse serves page as /report and opens testdata/driver.html, which must leave what it saw as JSON
// in a pre element by the time it has loaded. A driver that needs longer can embed an image from
// /hold, which is answered once it fetches /release.
func Browse[Sight any](t *testing.T, page []byte) (seen Sight) {
	t.Helper()
	chromium := findChromium(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	held, release := context.WithTimeout(ctx, time.Minute)
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir("testdata")))
	mux.HandleFunc("/report", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) })
	mux.HandleFunc("/hold", func(http.ResponseWriter, *http.Request) { <-held.Done() })
	mux.HandleFunc("/release", func(http.ResponseWriter, *http.Request) { release() })
	server := httptest.NewServer(mux)
	defer server.Close()
	defer release()

	// Chromium's children may write to the profile a moment longer, which t.TempDir counts as a failure.
	profile, err := os.MkdirTemp("", "chromium")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(profile) }()
	args := []string{"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + profile, "--dump-dom"}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it will not start as root otherwise
	}
	var log strings.Builder
	command := exec.CommandContext(ctx, chromium, append(args, server.URL+"/driver.html")...)
	command.Stderr, command.WaitDelay = &log, 10*time.Second
	dom, err := command.Output()
	match := regexp.MustCompile(`<pre>(.+)</pre>`).FindSubmatch(dom)
	if match == nil {
		t.Fatalf("the driver did not finish: %v\n%s", err, &log)
	}
	if err := json.Unmarshal([]byte(html.UnescapeString(string(match[1]))), &seen); err != nil {
		t.Fatal(err)
	}
	return seen
}
