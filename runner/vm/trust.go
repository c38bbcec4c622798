package vm

import (
	"bytes"
	"context"
	"io"
	"os"
	"slices"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// bundleFile is outside what checkpoints and committed images hold.
const bundleFile = "/run/rekindle/ca-certificates.crt"

// trustVariables tell OpenSSL, Go, curl, git, Python, Node.js and others which authorities to trust.
var trustVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "DENO_CERT", "AWS_CA_BUNDLE",
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// systemBundles are where Linux distributions keep theirs.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// bundle is the file that those variables name, if the network has an authority. It follows the task's
// own files, which may be among those that it includes.
func (c Config) bundle() []upload {
	if c.Network.Authority == nil {
		return nil
	}
	b, env := &proto.Bundle{Authority: c.Network.Authority.PEM(), System: systemBundles}, c.variables(Command{})
	for _, variable := range trustVariables {
		name := resolve(env[variable], c.workdir())
		if env[variable] != "" && name != bundleFile && !slices.Contains(b.System, name) && !slices.Contains(b.Own, name) {
			b.Own = append(b.Own, name)
		}
	}
	// The programs of an image with no bundle bring their own, which the variables would hide. The host's stands in.
	fallback := func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(slices.Concat(b.Authority, hostBundle()))), nil
	}
	return []upload{{proto.File{Path: bundleFile, Bundle: b}, fallback}}
}

func hostBundle() []byte {
	for _, name := range systemBundles {
		if content, err := os.ReadFile(name); err == nil {
			return content
		}
	}
	return nil
}
