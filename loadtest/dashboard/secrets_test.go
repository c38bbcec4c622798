package dashboard

import (
	"regexp"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

func (f *fleet) testSecrets(b browser) {
	const value, refusal, valueField = "sk-never-to-be-shown", "dialog [role=alert]", "document.querySelector('[name=value]')"
	const shown = "[document.documentElement.outerHTML, location.href, JSON.stringify([localStorage, sessionStorage])].join().includes(%s)"
	wantStored := func(owner, name, want string) {
		b.Helper()
		b.see("dialog", "^$")
		if got := must(f.backend.OpenSecrets(b.Context(), owner, []string{name}))[name].Value; got != want {
			b.Errorf("%s's %s is %q, want %q", owner, name, got, want)
		}
		b.await("^false$", shown, value)
	}

	b.press("e")
	b.see("main", "No secrets yet")
	b.click("main", "Set a secret")
	b.await("^password,one-time-code$", "["+valueField+".type, "+valueField+".getAttribute('autocomplete')]")
	b.press("API_KEY\t" + value + enter)
	b.see(refusal, "Name the hosts.*or choose to expose it")
	b.press("\ta.example, *.b.example:8443\t<b>" + enter)
	b.see(refusal, `^headers\[0\]: is not the name of a header`)
	b.await("^false$", shown, value)
	b.photograph("secret-set")
	b.press(strings.Repeat(backspace, 3) + "X-Key" + enter)
	wantStored("default", "API_KEY", value)

	b.click("main", "Rotate")
	b.await("^$", "(window.field = "+valueField+").value")
	b.await("^false,This field holds one line", `[field.dispatchEvent(Object.assign(new Event("paste", { cancelable: true }),
		{ clipboardData: { getData: () => "two\nlines" } })), field.validationMessage]`)
	b.press("sk-2" + enter)
	b.see(refusal, "^value: must have from 8 bytes")
	b.press(value + enter)
	wantStored("default", "API_KEY", "sk-2"+value)
	b.await("^$", "field.value")

	b.click("main", "Set a secret")
	b.press("PASSWORD\t " + value + " \t\t\t \tbob" + enter)
	wantStored("bob", "PASSWORD", " "+value+" ")
	b.see("tbody tr", `^PASSWORD\sbob\sexposed to the guest.*\|API_KEY\sdefault\sa.example, \*.b.example:8443\sin X-Key`)
	b.photograph("secrets")

	b.click("[data-key='bob/PASSWORD']", "Delete")
	b.click("dialog", "Delete the secret")
	b.see("td[data-column=Name]", "^API_KEY$")
	wantStored("bob", "PASSWORD", "")
}

// testTraffic plays the runner, since a simulated VM has no network.
func (f *fleet) testTraffic(b browser) {
	const card, markup = "[aria-label=Traffic]", `<img src=x onerror="document.title=1"><b>`
	long := strings.Repeat("a", 240) + ".example"
	f.submit(b, schemas.Task{ID: "caller", Queue: "played"}, nil)
	task := must(f.backend.Ledger.Get(b.Context(), "caller"))
	claim := must(f.backend.Ledger.Claim(b.Context(), task.Ticket(), ledger.Claimant{
		Token: ledger.NewToken(), Runner: "host-a", Driver: "test", Lease: time.Hour, Memory: task.Memory,
	}))
	b.open("#/tasks/caller")
	b.see(card, "No traffic has been recorded")

	check(claim.RecordTraffic(b.Context(), schemas.Traffic{Hosts: []schemas.HostTraffic{
		{Host: "api.example.com", Port: 443, Connections: 1200, SentBytes: 2 << 10, ReceivedBytes: 3 << 20, Secrets: []string{"API_KEY", "ORG"}},
		{Host: markup, Port: 80, Connections: 1},
		{Host: long, Port: 443, Connections: 1},
		{Host: schemas.OtherHosts, Connections: 7},
	}}))
	b.see(card+" tbody tr", `^api.example.com:443\s1,200\s2 KiB\s3 MiB\sAPI_KEY, ORG\|`+regexp.QuoteMeta(markup)+`:80\s.*\|`+long+`:443\s.*\|\(others\)\s7`)
	b.await("^0$", "document.querySelectorAll(%s).length", card+" :is(img, b, a)")
	b.await("^true$", "(list => list.scrollWidth <= list.clientWidth)(document.querySelector(%s))", card+" .scroll")
	b.photograph("traffic")
}
