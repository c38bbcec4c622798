package trial

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	siteCount = len(topics)
	// guestsHost is the name by which a guest reaches the host's loopback.
	guestsHost = "host.rekindle.internal"
)

// site serves one article on a port of its own, and counts who asks for it.
type site struct {
	article article
	// number is its place among the sites, from 1.
	number  int
	port    int
	server  *http.Server
	stopped chan error

	mu   sync.Mutex
	hits map[reader]int
	// busy holds the readers to whom it answers 503.
	busy map[reader]bool
}

// served is a site's account of what it gave one reader.
type served struct {
	url, title  string
	words, hits int
}

type sites []*site

func startSites() (sites, error) {
	var all sites
	for i := range siteCount {
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			return nil, errors.Join(err, all.close())
		}
		s := &site{
			article: newArticle(i), number: i + 1, port: listener.Addr().(*net.TCPAddr).Port,
			stopped: make(chan error, 1), hits: map[reader]int{}, busy: map[reader]bool{},
		}
		s.server = &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
		go func() { s.stopped <- s.server.Serve(listener) }()
		all = append(all, s)
	}
	return all, nil
}

func (s *site) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	i := slices.IndexFunc(readers, func(r reader) bool { return req.URL.Path == "/"+r.name })
	if i < 0 {
		http.NotFound(w, req)
		return
	}
	if !s.admit(readers[i]) {
		http.Error(w, "busy", http.StatusServiceUnavailable)
		return
	}
	_ = s.article.serve(w, s.number <= readers[i].hugePages) // a reader may be killed in the middle of a page
}

// admit counts a hit, unless the site is busy for that reader.
func (s *site) admit(r reader) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.busy[r] {
		s.hits[r]++
	}
	return !s.busy[r]
}

// hold keeps a reader from going on to this site, until release is called.
func (s *site) hold(r reader) (release func()) {
	set := func(busy bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.busy[r] = busy
	}
	set(true)
	return func() { set(false) }
}

func (s *site) url(host string, r reader) string {
	return fmt.Sprintf("http://%s:%d/%s", host, s.port, r.name)
}

func (all sites) addresses(host string) []string {
	var addresses []string
	for _, s := range all {
		addresses = append(addresses, fmt.Sprintf("%s:%d", host, s.port))
	}
	return addresses
}

func (all sites) urls(host string, r reader) []string {
	var urls []string
	for _, s := range all {
		urls = append(urls, s.url(host, r))
	}
	return urls
}

func (all sites) served(host string, r reader) []served {
	var accounts []served
	for _, s := range all {
		s.mu.Lock()
		accounts = append(accounts, served{url: s.url(host, r), title: s.article.title, words: s.article.words(), hits: s.hits[r]})
		s.mu.Unlock()
	}
	return accounts
}

func (all sites) close() error {
	var errs []error
	for _, s := range all {
		errs = append(errs, s.server.Close())
		if err := <-s.stopped; !errors.Is(err, http.ErrServerClosed) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
