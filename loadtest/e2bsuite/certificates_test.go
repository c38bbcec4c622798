package e2bsuite

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"
)

// certificates are the files of a throwaway authority and of the server that it vouches for.
// One self-signed certificate would not do: the SDK's TLS library refuses an authority as a server.
type certificates struct{ authority, cert, key string }

func newCertificates(t *testing.T) certificates {
	t.Helper()
	authority, authorityKey := issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "authority of " + domain},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil, nil)
	server, serverKey := issue(t, &x509.Certificate{
		Subject:  pkix.Name{CommonName: domain},
		DNSNames: []string{"*." + domain}, IPAddresses: []net.IP{loopback},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, authority, authorityKey)
	key, err := x509.MarshalPKCS8PrivateKey(serverKey)
	check(t, err)
	write := func(kind string, der []byte) string {
		return tempFile(t, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return certificates{write("CERTIFICATE", authority.Raw), write("CERTIFICATE", server.Raw), write("PRIVATE KEY", key)}
}

// issue makes a key and its certificate, which signs itself if there is no parent.
func issue(t *testing.T, template, parent *x509.Certificate, parentKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	if parent == nil {
		parent, parentKey = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 0, 1)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	check(t, err)
	cert, err := x509.ParseCertificate(der)
	check(t, err)
	return cert, key
}
