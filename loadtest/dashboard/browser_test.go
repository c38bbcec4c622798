package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
)

// browser is one tab of a Chromium that can reach loopback alone.
type browser struct {
	*testing.T
	ctx       context.Context
	url       string
	downloads string
}

// findBrowser passes over Ubuntu's Chromium, a snap that has a /tmp of its own.
func findBrowser(t *testing.T) string {
	if named := os.Getenv("REKINDLE_TEST_BROWSER"); named != "" {
		return named
	}
	for _, name := range []string{"chromium", "google-chrome"} {
		if program, err := exec.LookPath(name); err == nil && !strings.HasPrefix(program, "/snap/") {
			return program
		}
	}
	t.Skip("no browser: install Chromium or Google Chrome, not as a snap, or name one in REKINDLE_TEST_BROWSER")
	return ""
}

func startBrowser(t *testing.T, url string) browser {
	program := findBrowser(t)
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.StartTimeout(5*time.Minute), chromedp.WSURLReadTimeout(5*time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // as root it does not start otherwise
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost"))...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	b := browser{T: t, ctx: ctx, url: url, downloads: t.TempDir()}
	check(chromedp.Do(ctx))
	must(chromedp.CallBrowser(ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: b.downloads}))
	b.failOnScriptErrors()
	return b
}

// failOnScriptErrors covers exceptions and breaches of the security policy. Refused calls are the pages' to show.
func (b browser) failOnScriptErrors() {
	ctx, stop := context.WithCancel(b.ctx)
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for m, err := range messages {
			refusedCall := strings.HasPrefix(m.Text, "Failed to load resource") && strings.Contains(m.URL, "/v1/")
			if err == nil && (m.Type == chromedp.ConsoleException || m.Type == "error") && !refusedCall {
				b.Errorf("the browser's console says: %v", m)
			}
		}
	}()
	b.Cleanup(func() {
		stop()
		<-done
	})
}

func (b browser) run(name string, test func(browser)) {
	b.Run(name, func(t *testing.T) {
		b.T = t
		test(b)
	})
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, jobstest.Timeout)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

// eval returns a script's value as text. Each verb in it is filled with an argument's JSON.
func (b browser) eval(script string, args ...any) string {
	b.Helper()
	for i, arg := range args {
		args[i] = must(json.Marshal(arg))
	}
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+fmt.Sprintf(script, args...)+")"))
	if err != nil {
		b.Fatalf("%s: %v", script, err)
	}
	return value
}

// open goes to a page without loading the dashboard anew, as a link does.
func (b browser) open(address string) {
	b.Helper()
	b.eval("location.hash = %s", address)
}

// await waits until a script's value matches a pattern.
func (b browser) await(pattern, script string, args ...any) {
	b.Helper()
	want := regexp.MustCompile("(?s)" + pattern)
	for deadline := time.Now().Add(jobstest.Timeout); ; time.Sleep(25 * time.Millisecond) {
		got := b.eval(script, append([]any(nil), args...)...)
		if want.MatchString(got) {
			return
		}
		if time.Now().After(deadline) {
			b.Fatalf("%s %q is %.2000q, want a match of %q. The page says:\n%.3000s", script, args, got, pattern, b.eval("document.body.innerText"))
		}
	}
}

// resolves checks the text that a script's promise gives.
func (b browser) resolves(want, script string, args ...any) {
	b.Helper()
	b.eval("window.resolved = '', "+script+".catch(String).then(text => window.resolved = text)", args...)
	b.await(".", "window.resolved")
	if got := b.eval("window.resolved"); got != want {
		b.Errorf("%s gives\n%s, want\n%s", script, got, want)
	}
}

// findTab waits for a tab at this URL, which closes with the test. The tab b stays in front, since a hidden dashboard does not poll.
func (b browser) findTab(url string) browser {
	b.Helper()
	var id target.ID
	jobstest.Eventually(b.T, "a tab shows "+url, func() bool {
		tabs := must(chromedp.Targets(b.ctx))
		if i := slices.IndexFunc(tabs, func(tab *target.Info) bool { return tab.URL == url }); i >= 0 {
			id = tabs[i].TargetID
		}
		return id != ""
	})
	ctx, closeTab := chromedp.NewContext(b.ctx, chromedp.WithTargetID(id))
	b.Cleanup(closeTab)
	check(chromedp.Do(ctx))
	must(chromedp.Call(b.ctx, page.BringToFront, struct{}{}))
	return browser{T: b.T, ctx: ctx}
}

// see waits until the visible text of the selected elements, joined by "|", matches a pattern.
func (b browser) see(selector, pattern string) {
	b.Helper()
	b.await(pattern, `[...document.querySelectorAll(%s)].filter(e => e.checkVisibility()).map(e => e.innerText ?? e.textContent).join("|")`, selector)
}

// click clicks the link or the button with this text, with the mouse.
func (b browser) click(within, label string) {
	b.Helper()
	const find = `[...document.querySelectorAll(%q + " :is(a, button)")].find(e => e.checkVisibility() && e.textContent === %s)`
	target := fmt.Sprintf(find, within, must(json.Marshal(label)))
	b.await("true", "!!"+strings.ReplaceAll(target, "%", "%%"))
	b.do(chromedp.Click(chromedp.JSPath(target)))
}

func (b browser) press(keys string) {
	b.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// shortcut presses a key as a keyboard does, where press would type it even if the page had taken it.
func (b browser) shortcut(key string) {
	must(chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: key, Text: key}))
}

func (b browser) downloaded(name string) string {
	b.Helper()
	var content []byte
	jobstest.Eventually(b.T, name+" is downloaded", func() bool {
		content, _ = os.ReadFile(filepath.Join(b.downloads, name)) // it appears once it is whole
		return len(content) > 0
	})
	return string(content)
}

func (b browser) prefer(scheme string) {
	must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	}))
}

// photograph saves the page in light and in dark, if REKINDLE_TEST_SCREENSHOTS names a folder.
func (b browser) photograph(name string) {
	dir := os.Getenv("REKINDLE_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		b.prefer(scheme)
		check(os.WriteFile(filepath.Join(dir, name+"-"+scheme+".png"), must(chromedp.Run(b.ctx, chromedp.FullScreenshot(100))), 0o644))
	}
}

// must fails the test, by panic, on an error that the test does not provoke.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
