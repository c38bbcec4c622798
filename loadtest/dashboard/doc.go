// Package dashboard tests the server's web pages in a headless browser, against real stores,
// a real server and a real runner. The browser is Chromium, or Firefox if REKINDLE_TEST_BROWSER names it.
package dashboard
