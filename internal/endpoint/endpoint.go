// Package endpoint parses the URL of a cache server, and connects to what it names.
// The command and backend/dial share it, so a URL means the same to both.
package endpoint

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
)

// Kind is a kind of server.
type Kind int

// The kinds that a URL can name.
const (
	Redis Kind = iota
	Memcached
	Memory
)

// An Endpoint is a parsed URL.
type Endpoint struct {
	Kind           Kind
	Addrs          []string // empty only for Memory
	User, Password string
	DB             int
	Master         string // set if Addrs are sentinels
	Cluster        bool
	TLS            *tls.Config
}

var errOptions = errors.New("the URL's options can be addr, master_name, cluster=true and tls=true")

// Parse reads a server's URL. Its errors never quote the URL, since a password
// could be in any part of a wrong one.
func Parse(text string) (Endpoint, error) {
	text = strings.TrimSpace(text)
	if text == "memory:" {
		return Endpoint{Kind: Memory}, nil
	}
	u, err := url.Parse(text)
	// An @ after the host means that a / ? or # in the password has cut the URL in the wrong place.
	if err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return Endpoint{}, errors.New("the URL is malformed; in a password, write / ? # % as %2F %3F %23 %25, and give further servers as ?addr=host:port")
	}
	defaultPort := map[string]string{"redis": "6379", "rediss": "6379", "memcached": "11211"}[u.Scheme]
	if defaultPort == "" || u.Hostname() == "" {
		return Endpoint{}, errors.New(`the URL must start with redis://, rediss:// or memcached:// and name a host, or be just "memory:"`)
	}
	e := Endpoint{Kind: Redis}
	if u.Scheme == "memcached" {
		e.Kind = Memcached
	}
	if err := e.readOptions(u); err != nil {
		return Endpoint{}, err
	}
	if e.Master != "" {
		defaultPort = "26379" // Sentinel's
	}
	e.Addrs = append([]string{net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort))}, e.Addrs...)
	if e.DB, err = strconv.Atoi(cmp.Or(strings.Trim(u.Path, "/"), "0")); err != nil || e.DB < 0 {
		return Endpoint{}, errors.New("the URL's path must be a database number")
	}
	password, _ := u.User.Password()
	e.User, e.Password = u.User.Username(), cmp.Or(password, os.Getenv("BESTBY_PASSWORD"))
	if err := e.check(); err != nil {
		return Endpoint{}, err
	}
	return e, nil
}

func (e *Endpoint) readOptions(u *url.URL) error {
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return errOptions
	}
	var secure bool
	for name := range query {
		switch name {
		case "addr":
			e.Addrs = query[name]
		case "master_name":
			e.Master = query.Get(name)
		case "cluster":
			e.Cluster, err = strconv.ParseBool(cmp.Or(query.Get(name), "false"))
		case "tls":
			secure, err = strconv.ParseBool(cmp.Or(query.Get(name), "false"))
		default:
			return errOptions
		}
		if err != nil {
			return errOptions
		}
	}
	if secure || u.Scheme == "rediss" {
		e.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	return nil
}

// check refuses what a client would quote in an error, or silently ignore.
func (e *Endpoint) check() error {
	for _, addr := range e.Addrs {
		if !e.isAddress(addr) {
			return errors.New("each server in the URL must be host:port")
		}
	}
	hasRedisParts := e.DB != 0 || e.Master != "" || e.Cluster
	namesCluster := e.Kind == Redis && e.Master == "" && (e.Cluster || len(e.Addrs) > 1)
	switch {
	case e.User != "" && e.Password == "":
		return errors.New("the URL has a user and no password; a password alone is written redis://:password@host")
	case e.Kind == Memcached && hasRedisParts:
		return errors.New("a memcached URL takes no database number, master_name or cluster")
	case e.Cluster && e.Master != "":
		return errors.New("the URL can have master_name or cluster=true, not both")
	case namesCluster && e.DB != 0:
		return errors.New("the URL names a Cluster, which has only database 0")
	}
	return nil
}

func (e *Endpoint) isAddress(addr string) bool {
	if isSocket := strings.HasPrefix(addr, "/") || strings.HasPrefix(addr, "."); isSocket {
		return e.Kind == Memcached
	}
	host, port, errSplit := net.SplitHostPort(addr)
	_, errPort := strconv.ParseUint(port, 10, 16)
	return errSplit == nil && errPort == nil && host != ""
}

// Trust makes TLS trust only the PEM certificates in a file.
func (e *Endpoint) Trust(caFile string) error {
	if e.TLS == nil {
		return errors.New("--ca needs a URL with TLS")
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return err
	}
	e.TLS.RootCAs = x509.NewCertPool()
	if !e.TLS.RootCAs.AppendCertsFromPEM(pem) {
		return fmt.Errorf("%s holds no PEM certificate", caFile)
	}
	return nil
}
