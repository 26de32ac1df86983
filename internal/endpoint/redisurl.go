package endpoint

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// redisSchemes maps each scheme to go-redis's name for it.
var redisSchemes = map[string]string{"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss", "unix": "unix"}

// readRedis rewrites u as go-redis expects it, and hands it to one of go-redis's
// parsers. Their errors quote the URL, so errOptions stands in for them.
func (e *Endpoint) readRedis(u *url.URL) error {
	own, query, err := splitQuery(u)
	if err != nil {
		return err
	}
	e.Kind, u.Scheme, u.RawQuery = Redis, redisSchemes[u.Scheme], query.Encode()
	if hasHugeSize(query) {
		return errOptions
	}
	if u.Scheme == "unix" {
		if own != (ownOptions{}) || u.Path == "" {
			return errors.New("a unix:// URL needs the socket's path, and takes no master_name, cluster or tls")
		}
		return e.readSingle(u)
	}
	if _, err := database(u); err != nil {
		return err
	}
	if own.tls {
		u.Scheme = "rediss"
	}
	switch {
	case own.master != "" && own.cluster:
		err = errors.New("the URL can have master_name or cluster=true, not both")
	case own.master != "":
		err = e.readFailover(u, own.master)
	case own.cluster || query.Has("addr"):
		err = e.readCluster(u)
	default:
		if err = e.readSingle(u); errors.Is(err, errOptions) {
			err = e.readCluster(u) // it may have an option that only a Cluster takes
		}
	}
	if e.TLS != nil && !query.Has("tls_verify_node_host") {
		e.TLS.ServerName = "" // check each server against its own name, not against the first one's
	}
	return err
}

// hasHugeSize reports whether a size is beyond 32 bits. go-redis parses it, and then panics.
func hasHugeSize(query url.Values) bool {
	for name, values := range query {
		_, err := strconv.ParseInt(values[len(values)-1], 10, 32)
		if errors.Is(err, strconv.ErrRange) && (strings.HasSuffix(name, "_size") || strings.HasSuffix(name, "_conns")) {
			return true
		}
	}
	return false
}

func (e *Endpoint) readSingle(u *url.URL) error {
	o, err := redis.ParseURL(u.String())
	if err != nil {
		return errOptions
	}
	o.Password = orEnvironment(o.Password)
	e.single, e.Network, e.Addrs, e.TLS = o, o.Network, []string{o.Addr}, o.TLSConfig
	e.User, e.Password, e.DB = o.Username, o.Password, o.DB
	return checkLogin(o.Username, o.Password, o.AuthEmptyPassword)
}

func (e *Endpoint) readCluster(u *url.URL) error {
	o, err := redis.ParseClusterURL(u.String())
	if err != nil {
		return e.blame(u)
	}
	if db, _ := database(u); db != 0 { // go-redis would ignore it
		return errors.New("the URL names a Cluster, which has only database 0")
	}
	o.ReadOnly, o.RouteByLatency, o.RouteRandomly = false, false, false // a replica lags
	o.Password = orEnvironment(o.Password)
	e.cluster, e.Addrs, e.TLS = o, o.Addrs, o.TLSConfig
	e.User, e.Password = o.Username, o.Password
	return checkLogin(o.Username, o.Password, o.AuthEmptyPassword)
}

func (e *Endpoint) readFailover(u *url.URL, master string) error {
	u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "26379")) // Sentinel's port
	o, err := redis.ParseFailoverURL(u.String())
	if err != nil {
		return e.blame(u)
	}
	if o.ReplicaOnly {
		return errors.New("remove replica_only from the URL: a replica takes no writes, and can hold deleted values")
	}
	o.MasterName = master
	o.RouteByLatency, o.RouteRandomly = false, false // a replica lags

	// To go-redis, the login before the host is Sentinel's alone. Here that is so only if
	// the query has another for the data nodes.
	query := u.Query()
	if !query.Has("username") && !query.Has("password") && !o.SentinelAuthEmptyPassword {
		o.Username, o.Password = o.SentinelUsername, orEnvironment(o.SentinelPassword)
		o.SentinelUsername, o.SentinelPassword = "", ""
		e.sharesLogin = o.Password != ""
	}
	if !query.Has("password") {
		o.Password = orEnvironment(o.Password)
	}
	if o.SentinelUsername != "" && !o.SentinelAuthEmptyPassword {
		o.SentinelPassword = orEnvironment(o.SentinelPassword)
	}
	e.failover, e.Master, e.Addrs, e.TLS = o, master, o.SentinelAddrs, o.TLSConfig
	e.User, e.Password, e.DB = o.Username, o.Password, o.DB
	return cmp.Or(
		checkLogin(o.Username, o.Password, o.AuthEmptyPassword),
		checkLogin(o.SentinelUsername, o.SentinelPassword, o.SentinelAuthEmptyPassword),
	)
}

// blame says why go-redis refused a URL that can name several servers.
func (e *Endpoint) blame(u *url.URL) error {
	for _, addr := range u.Query()["addr"] {
		if !e.isAddress(addr) {
			return errAddress
		}
	}
	return errOptions
}

// checkLogin refuses a user that go-redis would silently replace with the default one.
func checkLogin(user, password string, allowEmpty bool) error {
	if user != "" && user != "default" && password == "" && !allowEmpty {
		return errNoSecret
	}
	return nil
}
