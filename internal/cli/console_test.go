package cli

import (
	"bufio"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/apogee-mq/apogee/apogeetest"
)

// serving runs a command until the test ends, and returns the URL that it prints.
func serving(t *testing.T, args ...string) string {
	t.Helper()
	screen, out := io.Pipe()
	cmd := Command()
	cmd.SetArgs(args)
	cmd.SetOut(out)
	cmd.SetErr(t.Output())
	go func() { out.CloseWithError(cmd.ExecuteContext(t.Context())) }()
	t.Cleanup(func() {
		if _, err := io.Copy(io.Discard, screen); err != nil {
			t.Error(err)
		}
	})
	for lines := bufio.NewScanner(screen); lines.Scan(); {
		if address := regexp.MustCompile(`http://[\d.]+:\d+`).FindString(lines.Text()); address != "" {
			return address
		}
	}
	t.Fatal("it ended without printing a URL")
	return ""
}

func TestConsoleAdmitsAUserMadeByPasswd(t *testing.T) {
	var line strings.Builder
	passwd, users := Command(), filepath.Join(t.TempDir(), "users")
	passwd.SetArgs([]string{"console", "passwd", "admin"})
	passwd.SetIn(strings.NewReader("\ufeffopen sesame\r\n"))
	passwd.SetOut(&line)
	if err := errors.Join(passwd.Execute(), os.WriteFile(users, []byte(line.String()), 0o600)); err != nil {
		t.Fatal(err)
	}
	nameServer := apogeetest.Start(t, apogeetest.Config{}).NameServerAddrs()[0]
	address := serving(t, "console", "--http", freeConsole, "--users", users, "-n", nameServer)
	browser := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := browser.PostForm(address+"/login", url.Values{"user": {"admin"}, "password": {"open sesame"}})
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if len(resp.Cookies()) != 1 {
		t.Errorf("the login gave %s, and no session", resp.Status)
	}
}

func TestDevServesAConsole(t *testing.T) {
	resp, err := http.Get(serving(t, "dev", "--namesrv-port=0", "--broker-port=0") + "/send")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if page, _ := io.ReadAll(resp.Body); !strings.Contains(string(page), "Send a test message") {
		t.Errorf("got %s", page)
	}
}

func TestOnlyAChosenAddressCanFailDevsConsole(t *testing.T) {
	nameServer := apogeetest.Start(t, apogeetest.Config{}).NameServerAddrs()[0]
	taken, quiet := nameServer, slog.New(slog.DiscardHandler)
	web, err := startDevConsole(taken, false, nameServer, quiet)
	if err != nil {
		t.Fatal(err)
	}
	web.Close()
	for address, want := range map[string]string{taken: "give another address", "0.0.0.0:0": "needs a login", "8080": "host:port"} {
		if _, err := startDevConsole(address, true, nameServer, quiet); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--http %s: got %v, want %q", address, err, want)
		}
	}
	if web, err := startDevConsole(noConsole, true, nameServer, quiet); web != nil || err != nil {
		t.Errorf("--http off: got %v, %v", web, err)
	}
}
