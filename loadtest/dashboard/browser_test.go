package dashboard

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
)

// WebDriver's codes for keys.
const (
	backspace = "\ue003"
	tab       = "\ue004"
	shift     = "\ue008"
	enter     = "\ue006"
	arrowLeft = "\ue012"
	escape    = "\ue00c"
	down      = "\ue015"
)

// browser is one tab.
type browser struct {
	*testing.T
	session   *session
	tab       string
	downloads string
	timeout   time.Duration // of each wait
}

// startBrowser fails the test on any exception, or breach of the security policy, in the tab that it returns.
func startBrowser(t *testing.T, url string) browser {
	b := browser{T: t, downloads: t.TempDir(), timeout: jobstest.Timeout, session: startSession(t)}
	b.call("browser.setDownloadBehavior", object{"downloadBehavior": object{"type": "allowed", "destinationFolder": b.downloads}}, nil)
	b.call("script.addPreloadScript", object{
		"functionDeclaration": `() => addEventListener("securitypolicyviolation", e => console.error("breach of", e.violatedDirective, e.blockedURI))`,
	}, nil)
	b = b.newWindow() // in its first, Firefox keeps the focus in the address bar
	b.resize(1280, 900)
	b.navigate(url)
	return b
}

// newWindow opens one beside the others, until the test ends.
func (b browser) newWindow() browser {
	var created struct{ Context string }
	b.call("browsingContext.create", object{"type": "window"}, &created)
	b.tab = created.Context
	b.Cleanup(func() {
		b.close()
		for _, text := range b.session.errors[b.tab] {
			b.Errorf("the browser's console says: %s", text)
		}
	})
	return b
}

func (b browser) close() { b.call("browsingContext.close", object{"context": b.tab}, nil) }

// findTab waits for a tab at this URL, which closes with the test. The tab b stays in front, since a hidden dashboard does not poll.
func (b browser) findTab(url string) browser {
	b.Helper()
	found := browser{T: b.T, session: b.session, timeout: b.timeout}
	jobstest.Eventually(b.T, "a tab shows "+url, func() bool {
		var tree struct {
			Contexts []struct{ Context, URL string }
		}
		b.call("browsingContext.getTree", object{"maxDepth": 0}, &tree)
		for _, tab := range tree.Contexts {
			if tab.URL == url {
				found.tab = tab.Context
			}
		}
		return found.tab != ""
	})
	b.Cleanup(found.close)
	b.activate()
	return found
}

func (b browser) run(name string, test func(browser)) {
	b.Run(name, func(t *testing.T) {
		b.T = t
		test(b)
	})
}

func (b browser) call(method string, params object, result any) {
	b.Helper()
	if err := b.session.call(method, params, result); err != nil {
		b.Fatal(err)
	}
}

func (b browser) activate() { b.call("browsingContext.activate", object{"context": b.tab}, nil) }

func (b browser) navigate(url string) {
	b.Helper()
	b.call("browsingContext.navigate", object{"context": b.tab, "url": url, "wait": "complete"}, nil)
}

func (b browser) reload() {
	b.Helper()
	b.call("browsingContext.reload", object{"context": b.tab, "wait": "complete"}, nil)
}

func (b browser) back() { b.eval("history.back()") }

// open goes to a page without loading the dashboard anew, as a link does, and waits until it has been told.
func (b browser) open(address string) {
	b.Helper()
	b.eval(`location.hash === %[1]s || await new Promise(told => (addEventListener("hashchange", told, { once: true }), location.hash = %[1]s))`, address)
}

func (b browser) resize(width, height int) {
	b.Helper()
	b.call("browsingContext.setViewport", object{"context": b.tab, "viewport": object{"width": width, "height": height}}, nil)
}

// value is what a script gave: a text, or an element.
type value struct {
	Value    any
	SharedID string
}

// evaluate runs a script, which may await. Each verb in it is filled with an argument's JSON.
func (b browser) evaluate(script string, args ...any) (value, error) {
	quoted := make([]any, len(args))
	for i, arg := range args {
		quoted[i] = must(json.Marshal(arg))
	}
	var reply struct {
		Result           value
		ExceptionDetails *struct{ Text string }
	}
	err := b.session.call("script.evaluate", object{
		"expression": "(async () => (" + fmt.Sprintf(script, quoted...) + "))()", "target": object{"context": b.tab}, "awaitPromise": true,
	}, &reply)
	if reply.ExceptionDetails != nil {
		err = errors.New(reply.ExceptionDetails.Text)
	}
	return reply.Result, err
}

// eval returns a script's value as text.
func (b browser) eval(script string, args ...any) string {
	b.Helper()
	got, err := b.evaluate("String(("+script+"))", args...)
	if err != nil {
		b.Fatalf("%s: %v", script, err)
	}
	return got.Value.(string)
}

// changed is a script that gives a function's value once that is no longer what it was, or after a second.
// Asking the browser again and again would cost far more.
const changed = `await (async (was, read) => {
	for (let i = 0; i < 25 && read() === was; i++) await new Promise(wake => setTimeout(wake, 40));
	return read();
})`

// await waits until a script's value matches a pattern. The script may fail until then.
func (b browser) await(pattern, script string, args ...any) {
	b.Helper()
	want := regexp.MustCompile("(?s)" + pattern)
	var got value
	for deadline := time.Now().Add(b.timeout); ; {
		var err error
		got, err = b.evaluate(changed+"(%s, () => String(("+script+")))", append([]any{got.Value}, args...)...)
		if err == nil && want.MatchString(got.Value.(string)) {
			return
		}
		if time.Now().After(deadline) {
			b.photograph("failed-" + filepath.Base(b.Name()))
			b.Fatalf("%s %q is %.2000q (error: %v), want a match of %q. The page says:\n%.3000s", script, args, got.Value, err, pattern, b.eval("document.body.innerText"))
		}
	}
}

// resolves checks the text that a script's promise gives.
func (b browser) resolves(want, script string, args ...any) {
	b.Helper()
	if got := b.eval("await "+script, args...); got != want {
		b.Errorf("%s gives\n%s, want\n%s", script, got, want)
	}
}

// see waits until the visible text of the selected elements, joined by "|", matches a pattern.
func (b browser) see(selector, pattern string) {
	b.Helper()
	b.await(pattern, `[...document.querySelectorAll(%s)].filter(e => e.checkVisibility()).map(e => e.innerText ?? e.textContent).join("|")`, selector)
}

// findControl is a script for the visible link or button, within a selector, that has a text.
const findControl = `[...document.querySelectorAll(%s + " :is(a, button, summary)")].find(e => e.checkVisibility() && e.textContent === %s)`

// click clicks the link or the button with this text, with the mouse.
func (b browser) click(within, label string) {
	b.Helper()
	b.await("true", "!!"+findControl, within, label)
	element := must(b.evaluate(`(e => (e.scrollIntoView({ block: "nearest" }), e))(`+findControl+")", within, label))
	b.act("pointer",
		object{"type": "pointerMove", "x": 0, "y": 0, "origin": object{"type": "element", "element": object{"sharedId": element.SharedID}}},
		object{"type": "pointerDown", "button": 0}, object{"type": "pointerUp", "button": 0})
}

// choose does what click does with the keyboard: it presses Tab or Shift+Tab until it gets there, and then Enter.
func (b browser) choose(within, label string) {
	b.Helper()
	const way = "(e => e === document.activeElement ? 'here' : e.compareDocumentPosition(document.activeElement) & Node.DOCUMENT_POSITION_FOLLOWING ? 'back' : 'on')"
	b.await("true", "!!"+findControl, within, label)
	for range 60 {
		switch b.eval(way+"("+findControl+")", within, label) {
		case "on":
			b.press("\t")
		case "back":
			b.act("key", key("keyDown", shift), key("keyDown", tab), key("keyUp", tab), key("keyUp", shift))
		default:
			b.await("^solid$", "getComputedStyle(document.activeElement).outlineStyle")
			b.press(enter)
			return
		}
	}
	b.Fatalf("Tab does not lead to %q", label)
}

func (b browser) point(x, y int) { b.act("pointer", object{"type": "pointerMove", "x": x, "y": y}) }

func (b browser) press(keys string) {
	b.Helper()
	var actions []object
	for _, char := range strings.Split(strings.ReplaceAll(keys, "\t", tab), "") {
		actions = append(actions, key("keyDown", char), key("keyUp", char))
	}
	b.act("key", actions...)
}

func key(move, value string) object { return object{"type": move, "value": value} }

func (b browser) act(device string, actions ...object) {
	b.Helper()
	b.call("input.performActions", object{"context": b.tab, "actions": []object{{"type": device, "id": device, "actions": actions}}}, nil)
}

func (b browser) downloaded(name, want string) {
	b.Helper()
	for deadline := time.Now().Add(b.timeout); ; time.Sleep(50 * time.Millisecond) {
		got, _ := os.ReadFile(filepath.Join(b.downloads, name)) // it may have yet to appear
		if string(got) == want {
			check(os.Remove(filepath.Join(b.downloads, name)))
			return
		}
		if time.Now().After(deadline) {
			b.Fatalf("%s holds %.200q, want %q. The downloads are %v", name, got, want, must(os.ReadDir(b.downloads)))
		}
	}
}

// photograph saves the page in light and in dark, if REKINDLE_TEST_SCREENSHOTS names a folder.
func (b browser) photograph(name string) {
	dir := os.Getenv("REKINDLE_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	const setTheme = "document.documentElement.dataset.theme = %s"
	defer b.eval(setTheme, b.eval("document.documentElement.dataset.theme"))
	for _, theme := range []string{"dark", "light"} {
		b.eval(setTheme, theme)
		var picture struct{ Data []byte }
		b.call("browsingContext.captureScreenshot", object{"context": b.tab, "origin": "document"}, &picture)
		check(os.WriteFile(filepath.Join(dir, name+"-"+theme+".png"), picture.Data, 0o644))
	}
}

func skipUnlessLarge(t *testing.T) {
	if os.Getenv("REKINDLE_TEST_LARGE") == "" {
		t.Skip("it is too slow for every run: use `make test-dashboard`")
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
