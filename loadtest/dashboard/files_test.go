package dashboard

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
	"github.com/rekindle-vm/rekindle/jobs/api/apitest"
	"github.com/rekindle-vm/rekindle/schemas"
)

// testFiles uses the keyboard alone.
func (f *fleet) testFiles(b browser) {
	const shown, crumbs = ".files pre", ".crumbs a"
	files := []apitest.File{
		{Path: "/workspace/out/cities.csv", Content: "city\nZ\xfcrich\n"},
		{Path: "/workspace/out/excel.csv", Content: "\xff\xfea\x00\xfc\x00"},
		{Path: "/workspace/out/\xff", Content: "an odd name"},
		{Path: "/workspace/latest", Kind: tree.Symlink, Target: "out"},
		{Path: "/workspace/report", Kind: tree.Symlink, Target: "/workspace/out/excel.csv"},
		{Path: "/workspace/dangling", Kind: tree.Symlink, Target: "/bin/sh"},
	}
	for i := range 501 {
		files = append(files, apitest.File{Path: fmt.Sprintf("/many/%03d", i)})
	}
	f.submit(b, schemas.Task{ID: "filer", Queue: "played"}, nil)
	f.play(b, "filer").Checkpoint("", files...)
	b.open("#/tasks/filer")
	b.see(".files", "latest → out")
	b.photograph("files")
	b.eval("window.log = document.querySelector('.log')")

	b.choose(".files", "latest")
	b.choose(".files", "cities.csv")
	b.see(shown+", .files .empty", "^city\nZ\ufffdrich\n\\|Bytes that are not UTF-8")
	b.photograph("latin-1")
	b.back()
	b.see(crumbs+", .files .row", `^/\|workspace\|latest\|cities.csv\|`)
	b.press("jjj" + enter)
	b.see(shown, "^an odd name$")
	b.await("true", "log.isConnected") // the rest of the page has stayed
	b.reload()
	b.see(shown, "^an odd name$")

	b.choose(".crumbs", "workspace")
	b.choose(".files", "report")
	b.see(shown, "^aü$")
	b.back()
	b.choose(".files", "dangling")
	b.see(".files .notice", "only what a task wrote is saved")

	b.open("#/tasks/filer/files/%2e%2e/../many")
	b.see(crumbs+", .files tr:last-child .row", `^/\|many\|499$`)
	b.click(".files", "Show more of the 501")
	b.click(".files", "500")
	b.see(".files .empty", "This is empty")
}

// testDownloads runs both with a token and without, since a file takes a different way in each.
func (f *fleet) testDownloads(b browser) {
	id := fmt.Sprint("saver-", b.eval("location.port"))
	f.submit(b, schemas.Task{ID: id, Queue: "played"}, nil)
	attempt, names := f.play(b, id), []string{"a%20b.txt", "naïve; a+b=c.csv"}
	attempt.Write(schemas.Stdout, "the output\n")
	attempt.Checkpoint("", apitest.File{Path: "/" + names[0], Content: names[0]}, apitest.File{Path: "/" + names[1], Content: names[1]})
	b.open("#/tasks/" + id)
	b.click("[aria-label=Output]", "Download")
	b.downloaded(id+".log", "the output\n")
	for _, name := range names {
		b.click(".crumbs", "/")
		b.click(".files", name)
		b.click(".files:has(pre)", "Download")
		saved := name
		if strings.Contains(b.eval("navigator.userAgent"), "Firefox") {
			saved = strings.ReplaceAll(name, "%", "_") // it allows none in a file's name
		}
		b.downloaded(saved, name)
	}

	mend := f.intercept(b, "/v1/tasks/"+id+"/files/", func(<-chan struct{}) handler {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }
	})
	b.click(".files", "Download")
	b.see("#activity", "^Download naïve.*: the server answered 502")
	b.photograph("download-failed")
	b.press(escape)
	b.see("#activity", "^$")
	mend()
}

// testCutDownload leaves the page while the file is on its way.
func (f *fleet) testCutDownload(b browser) {
	f.submit(b, schemas.Task{ID: "cut", Queue: "unserved"}, nil)
	b.open("#/tasks/cut")
	mend := f.intercept(b, "/v1/tasks/cut/logs?partial", func(mended <-chan struct{}) handler {
		return func(w http.ResponseWriter, _ *http.Request) {
			must(fmt.Fprint(w, "the first half"))
			check(http.NewResponseController(w).Flush())
			<-mended
			panic(http.ErrAbortHandler)
		}
	})
	b.click("[aria-label=Output]", "Download")
	b.see("#activity", "^Download cut.log…$")
	b.open("#/runners")
	mend()
	b.see("#activity", "^Download cut.log: the answer was cut off")
	b.click("#activity", "Dismiss")
	b.see("#activity", "^$")
}
