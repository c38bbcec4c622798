// Package dashboard tests the server's web pages in headless Chromium, against
// real stores, a real server and a real runner.
package dashboard
