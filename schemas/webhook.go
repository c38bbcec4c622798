package schemas

import "net/url"

const maxURL = 2048

// checkWebhook never quotes the URL, which may hold a token.
func checkWebhook(address string) error {
	if u, err := url.Parse(address); address != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "") {
		return invalid("webhook", "must be a URL such as https://example.com/hooks/rekindle")
	}
	return checkText("webhook", address, maxURL)
}
