package main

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

// A location is a parsed URL.
type location struct {
	memcached      bool
	addrs          []string
	user, password string
	db             int
	master         string
	tls            *tls.Config
}

// parseURL never quotes the URL: a password could be in any part of a wrong one.
func parseURL(text string) (l location, err error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return l, errors.New("the URL is malformed; in a password, write / ? # % as %2F %3F %23 %25, and give further servers as ?addr=host:port")
	}
	port := map[string]string{"redis": "6379", "rediss": "6379", "memcached": "11211"}[u.Scheme]
	if port == "" || u.Hostname() == "" {
		return l, errors.New("the URL must start with redis://, rediss:// or memcached://, and name a host")
	}
	query, err := url.ParseQuery(u.RawQuery)
	for name := range query {
		if name != "addr" && name != "master_name" && name != "tls" {
			err = errors.ErrUnsupported
		}
	}
	secure, errTLS := strconv.ParseBool(cmp.Or(query.Get("tls"), "false"))
	if err != nil || errTLS != nil {
		return l, errors.New("the URL's options can be addr, master_name and tls=true")
	}
	if l.db, err = strconv.Atoi(cmp.Or(strings.Trim(u.Path, "/"), "0")); err != nil || l.db < 0 {
		return l, errors.New("the URL's path must be a database number")
	}
	if l.master = query.Get("master_name"); l.master != "" {
		port = "26379"
	}
	l.memcached, l.addrs = u.Scheme == "memcached", append([]string{net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))}, query["addr"]...)
	l.user = u.User.Username()
	if l.password, _ = u.User.Password(); l.password == "" {
		l.password = os.Getenv("BESTBY_PASSWORD")
	}
	if l.user != "" && l.password == "" {
		return l, errors.New("the URL has a user and no password; a password alone is written redis://:password@host")
	}
	if secure || u.Scheme == "rediss" {
		l.tls = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	return l, nil
}

func (l *location) trust(caFile string) error {
	if l.tls == nil {
		return errors.New("--ca needs a URL with TLS")
	}
	pem, err := os.ReadFile(caFile)
	if l.tls.RootCAs = x509.NewCertPool(); err == nil && !l.tls.RootCAs.AppendCertsFromPEM(pem) {
		err = fmt.Errorf("%s holds no PEM certificate", caFile)
	}
	return err
}
