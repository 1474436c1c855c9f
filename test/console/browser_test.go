//go:build compat

package console

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
)

var screenshots = flag.String("screenshots", "", "save a picture of each page in this `folder`")

type browser struct {
	*testing.T
	ctx context.Context
}

// launch starts a Chromium that reaches only loopback. Any error in its console, as of a
// script or of the content policy, fails the test.
func launch(t *testing.T) browser {
	t.Helper()
	ctx, cancel := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.DisableGPU, chromedp.NoSandbox, chromedp.WindowSize(1280, 800), chromedp.StartTimeout(3*time.Minute),
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("lang", "en-US"), chromedp.Flag("hide-scrollbars", true),
	)...)
	t.Cleanup(cancel)
	ctx, closeTab := chromedp.NewContext(ctx)
	var listener sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		listener.Wait()
	})
	if err := chromedp.Do(ctx, chromedp.EmulateViewport(1280, 600)); err != nil {
		t.Fatalf("Chromium did not start; on Debian, install chromium and fonts-noto-cjk: %v", err)
	}
	messages := chromedp.Console(ctx)
	listener.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			// A refused request is logged too, and the test makes some on purpose.
			if (m.Type == "error" || m.Type == chromedp.ConsoleException) && !strings.HasPrefix(m.Text, "Failed to load resource") {
				t.Errorf("the browser says: %s", m.Text)
			}
		}
	})
	return browser{t, ctx}
}

func run[T any](b browser, action chromedp.Action[T]) T {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*time.Minute)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		b.Fatal(err)
	}
	return result
}

func (b browser) open(url string) {
	b.Helper()
	run(b, chromedp.Navigate(url))
}

func (b browser) write(selector, text string) {
	b.Helper()
	run(b, chromedp.SendKeys(chromedp.CSS(selector), text))
}

// follow clicks, and waits for the page that comes of it.
func (b browser) follow(selector string) {
	b.Helper()
	run(b, func(ctx context.Context, _ *chromedp.Target) (*network.Response, error) {
		return chromedp.RunResponse(ctx, chromedp.Click(chromedp.CSS(selector)))
	})
}

func (b browser) holds(expression string) bool {
	b.Helper()
	return run(b, chromedp.Evaluate[bool](expression))
}

// await waits for the page to show a text, without reloading it.
func (b browser) await(text string) {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		shown := run(b, chromedp.Evaluate[string]("document.body.innerText"))
		if strings.Contains(shown, text) {
			return
		} else if time.Now().After(deadline) {
			b.Fatalf("the page lacks %q:\n%s", text, shown)
		}
	}
}

// look checks that a page is styled and fits its window, and saves its picture.
func (b browser) look(name string) {
	b.Helper()
	if !b.holds(`document.styleSheets.length == 2 && getComputedStyle(document.body).marginTop == "0px" && document.documentElement.scrollWidth <= innerWidth`) {
		b.Errorf("%s lacks its styles, or is wider than the window", name)
	}
	if *screenshots != "" {
		if err := os.WriteFile(filepath.Join(*screenshots, name+".png"), run(b, chromedp.FullScreenshot(100)), 0o644); err != nil {
			b.Fatal(err)
		}
	}
}
