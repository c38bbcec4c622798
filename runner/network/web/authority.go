package web

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"
)

// Authority signs the certificates that one guest is shown. It is made for that guest, so nobody else
// trusts it, and its key never enters the VM. It goes with the VM's snapshots, as JSON.
type Authority struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
}

// clockSlack allows for a guest whose clock is behind.
const clockSlack = 48 * time.Hour

// NewAuthority returns one that outlasts any VM.
func NewAuthority() (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	self := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Rekindle"}, CommonName: "Authority of one VM, " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().AddDate(20, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	a := new(Authority)
	if a.Certificate, err = x509.CreateCertificate(rand.Reader, self, self, key.Public(), key); err != nil {
		return nil, err
	}
	a.Key, err = x509.MarshalECPrivateKey(key)
	return a, err
}

// PEM is its certificate, for the guest.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Certificate})
}

// Issue makes a server's certificate for a name or an address.
func (a *Authority) Issue(name string) (*tls.Certificate, error) {
	issuer, err1 := x509.ParseCertificate(a.Certificate)
	signer, err2 := x509.ParseECPrivateKey(a.Key)
	key, err3 := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	leaf := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Rekindle"}},
		NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().AddDate(0, 1, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(name); ip != nil {
		leaf.IPAddresses = []net.IP{ip}
	} else {
		leaf.DNSNames = []string{name}
	}
	signed, err := x509.CreateCertificate(rand.Reader, leaf, issuer, key.Public(), signer)
	return &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}, err
}
