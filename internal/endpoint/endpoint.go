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

	"github.com/redis/go-redis/v9"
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
	Network        string   // "unix" for a Redis socket, and otherwise "tcp"
	Addrs          []string // empty only for Memory
	User, Password string   // for the servers that hold the data
	DB             int
	Master         string // set if Addrs are sentinels
	TLS            *tls.Config

	// For Redis, exactly one of these is set.
	single   *redis.Options
	cluster  *redis.ClusterOptions
	failover *redis.FailoverOptions

	sharesLogin bool // the URL has one login, for both Sentinel and the data nodes
}

var (
	errMalformed = errors.New("the URL is malformed; in a password, write / ? # % as %2F %3F %23 %25, and give further servers as ?addr=host:port")
	errScheme    = errors.New(`the URL must start with redis://, rediss://, valkey://, valkeys://, unix:// or memcached://, or be just "memory:"`)
	errAddress   = errors.New("each server in the URL must be host:port")
	errNoSecret  = errors.New("the URL has a user and no password; a password alone is written redis://:password@host")
	errOptions   = errors.New("one of the URL's options is unknown or has a wrong value; Redis takes cluster, tls and the options " +
		"of go-redis's ParseURL, ParseClusterURL or ParseFailoverURL, and memcached takes addr and tls")
)

// Parse reads a server's URL. Its errors never quote the URL, since a password
// could be in any part of a wrong one.
func Parse(text string) (Endpoint, error) {
	text = strings.TrimSpace(text)
	if text == "memory:" {
		return Endpoint{Kind: Memory}, nil
	}
	u, err := url.Parse(text)
	if err != nil || hasStrayAt(u) {
		return Endpoint{}, errMalformed
	}
	e := Endpoint{Network: "tcp"}
	switch {
	case u.Opaque != "":
		err = errScheme
	case u.Scheme == "memcached":
		err = e.readMemcached(u)
	case redisSchemes[u.Scheme] != "":
		err = e.readRedis(u)
	default:
		err = errScheme
	}
	if err != nil {
		return Endpoint{}, err
	}
	for _, addr := range e.Addrs {
		if e.Network == "tcp" && !e.isAddress(addr) { // a client would quote it in an error
			return Endpoint{}, errAddress
		}
	}
	return e, nil
}

// hasStrayAt reports whether an @ follows the host, outside the parts that can hold one.
// Then a / ? or # in the password has cut the URL in the wrong place.
func hasStrayAt(u *url.URL) bool {
	for option := range strings.SplitSeq(u.RawQuery, "&") {
		switch name, _, _ := strings.Cut(option, "="); name {
		case "username", "password", "client_name", "identity_suffix", "identitySuffix":
		default:
			if strings.Contains(option, "@") {
				return true
			}
		}
	}
	isSocket := u.Scheme == "unix" && u.Host == ""
	return strings.Contains(u.Fragment, "@") || !isSocket && strings.Contains(u.Path, "@")
}

// ownOptions are those that go-redis does not know, or that choose among its parsers.
type ownOptions struct {
	master       string
	cluster, tls bool
}

// splitQuery returns the URL's own options, and the rest of its query.
func splitQuery(u *url.URL) (own ownOptions, rest url.Values, err error) {
	rest, errQuery := url.ParseQuery(u.RawQuery)
	cluster, errCluster := strconv.ParseBool(cmp.Or(rest.Get("cluster"), "false"))
	secure, errTLS := strconv.ParseBool(cmp.Or(rest.Get("tls"), "false"))
	if errQuery != nil || errCluster != nil || errTLS != nil {
		return ownOptions{}, nil, errOptions
	}
	own = ownOptions{master: rest.Get("master_name"), cluster: cluster, tls: secure}
	rest.Del("master_name")
	rest.Del("cluster")
	rest.Del("tls")
	return own, rest, nil
}

func database(u *url.URL) (int, error) {
	db, err := strconv.Atoi(cmp.Or(strings.Trim(u.Path, "/"), "0"))
	if err != nil || db < 0 {
		return 0, errors.New("the URL's path must be a database number")
	}
	return db, nil
}

func orEnvironment(password string) string { return cmp.Or(password, os.Getenv("BESTBY_PASSWORD")) }

func (e *Endpoint) readMemcached(u *url.URL) error {
	own, query, err := splitQuery(u)
	if err != nil {
		return err
	}
	e.Kind = Memcached
	e.Addrs = append([]string{net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "11211"))}, query["addr"]...)
	query.Del("addr")
	password, _ := u.User.Password()
	e.User, e.Password = u.User.Username(), orEnvironment(password)
	if own.tls {
		e.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	switch db, err := database(u); {
	case len(query) > 0:
		return errOptions
	case err != nil || db != 0 || own.master != "" || own.cluster:
		return errors.New("a memcached URL takes no database number, master_name or cluster")
	case e.User != "" && e.Password == "":
		return errNoSecret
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
	if e.TLS.InsecureSkipVerify {
		return errors.New("--ca has no effect with skip_verify; remove one of them")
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
