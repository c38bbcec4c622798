package s3store

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/rekindle-vm/rekindle/schemas"
)

type address struct {
	endpoint *url.URL
	region   string
	bucket   string
	prefix   string // empty, or ending in a slash
	size     schemas.Size
}

// parseURL never repeats the URL in an error, as someone may have put a secret in it.
func parseURL(raw string) (address, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "s3" || u.Host == "" {
		return address{}, errors.New("the URL must look like s3://BUCKET/PREFIX?endpoint=https://HOST")
	}
	if u.User != nil {
		return address{}, errors.New("put credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in the URL")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return address{}, fmt.Errorf("the URL's parameters: %w", err)
	}
	for key := range query {
		if key != "endpoint" && key != "region" && key != "size" {
			return address{}, fmt.Errorf("unknown parameter %q: the URL takes endpoint, region and size", key)
		}
	}
	at := address{bucket: u.Host, region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"))}
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		at.prefix = prefix + "/"
	}
	if size := query.Get("size"); size != "" {
		if err := at.size.Set(size); err != nil {
			return address{}, fmt.Errorf("the URL's size: %w", err)
		}
	}
	at.endpoint, err = parseEndpoint(cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL")))
	return at, err
}

func parseEndpoint(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
		return nil, errors.New("set the endpoint parameter, or AWS_ENDPOINT_URL, to http://HOST[:PORT] or https://HOST[:PORT]")
	}
	return u, nil
}
