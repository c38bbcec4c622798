// Package research is a real workload for Rekindle: it reads a list of web
// pages, saves the text of each, and writes a report. It runs inside a task, and
// uses nothing that any other task could not.
//
// The task's input, as in task.yaml, has "urls", the pages in order. Arguments replace the
// list. A bare host name means HTTPS, and a repeated URL is read once. Three options are
// off unless the input sets them: "checkpoint" commits one after each page, "hold_pages"
// keeps every raw page in memory as a leaky agent would, and "wait_while_busy" asks a site
// again each second for as long as it answers 503.
//
// In /workspace it writes each page's text to pages/0001.txt and its entry to
// pages/0001.json, and at the end report.json (version 1) and report.md. A
// checkpoint's state is {"done": N}, and the result is the report's summary: "pages",
// "failed", "words" and "key_terms". A connection that is reset or refused is tried three
// more times. A page that cannot be read is recorded with its error, and the task still succeeds.
//
// It reads HTML and plain text in any character set, for up to 64 MiB and one minute a
// page. It follows redirects but not links, runs no JavaScript, and ignores robots.txt.
// Key terms are the most frequent words of four letters or more, apart from common
// English ones, so Chinese and Japanese pages have none. HTTPS trusts the authorities
// of the machine that built the image, or the bundle that SSL_CERT_FILE named then.
package research
