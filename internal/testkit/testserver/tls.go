package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// TLS returns the arguments that make a Redis server speak only TLS, and the
// configuration of a client that trusts it.
func TLS(t T) (args []string, client *tls.Config) {
	t.Helper()
	certFile, keyFile := Certificate(t)
	cert, err := os.ReadFile(certFile)
	must(t, err)
	client = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	client.RootCAs.AppendCertsFromPEM(cert)
	return TLSArgs(certFile, keyFile, "--tls-ca-cert-file", certFile), client
}

// TLSArgs returns the arguments that make a Redis server speak only TLS with a
// [Certificate], followed by more.
func TLSArgs(certFile, keyFile string, more ...string) []string {
	return append([]string{
		"--port", "0", "--tls-port", "{port}", "--tls-auth-clients", "no", "--tls-cert-file", certFile, "--tls-key-file", keyFile,
	}, more...)
}

// Certificate returns the files of a self-signed certificate for 127.0.0.1.
func Certificate(t T) (certFile, keyFile string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	dir := openDir(t)
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	must(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o644))
	must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o644))
	return certFile, keyFile
}

// StartTLSSentinel starts a sentinel that watches one primary. Both have the args from [TLS].
func StartTLSSentinel(t T, primary string, args []string) *Server {
	t.Helper()
	host, primaryPort, err := net.SplitHostPort(primary)
	must(t, err)
	config := filepath.Join(t.TempDir(), "sentinel.conf")
	must(t, os.WriteFile(config, fmt.Appendf(nil, "bind %s\ntls-replication yes\nsentinel monitor %s %[1]s %[3]s 1\n", host, MasterName, primaryPort), 0o600))
	s, port := newServer(t)
	s.command = []string{DefaultRedis.path(t), config, "--sentinel"}
	for _, arg := range args {
		s.command = append(s.command, strings.ReplaceAll(arg, "{port}", port))
	}
	s.Start()
	return s
}
