// Package research is a real workload for Rekindle: it reads a list of web
// pages, saves the text of each, checkpoints after each, and writes a report.
// It runs inside a task, and uses nothing that any other task could not.
//
// The task's input, as in task.yaml, has "urls", the pages in order, and "hold_pages",
// which keeps every raw page in memory as a leaky agent would. Arguments replace the
// list. A bare host name means HTTPS, and a repeated URL is read once.
//
// In /workspace it writes each page's text to pages/0001.txt and its entry to
// pages/0001.json, and at the end report.json (version 1) and report.md. The
// checkpoint's state is {"done": N}, and the result is the report's summary: "pages",
// "failed", "words" and "key_terms". A page that cannot be read is recorded with its
// error, and the task still succeeds.
//
// It reads HTML and plain text in any character set, for up to 64 MiB and one minute a
// page. It follows redirects but not links, runs no JavaScript, and ignores robots.txt.
// Key terms are the most frequent words of four letters or more, apart from common
// English ones, so Chinese and Japanese pages have none. HTTPS trusts the authorities
// of the machine that built the image, or the bundle that SSL_CERT_FILE named then.
package research
