package endpoint

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"
)

// FailFast makes later clients try everything once, and wait for [Timeout] unless the URL sets another.
func (e *Endpoint) FailFast() {
	if o := e.single; o != nil {
		o.DialTimeout, o.ReadTimeout = cmp.Or(o.DialTimeout, Timeout), cmp.Or(o.ReadTimeout, Timeout)
		o.DialerRetries, o.MaxRetries = 1, -1
	}
	if o := e.cluster; o != nil {
		o.DialTimeout, o.ReadTimeout = cmp.Or(o.DialTimeout, Timeout), cmp.Or(o.ReadTimeout, Timeout)
		o.DialerRetries, o.MaxRetries = 1, -1
	}
	if o := e.failover; o != nil {
		o.DialTimeout, o.ReadTimeout = cmp.Or(o.DialTimeout, Timeout), cmp.Or(o.ReadTimeout, Timeout)
		o.DialerRetries, o.MaxRetries = 1, -1
	}
}

// SwitchToCluster takes a URL's single server for a node of a Cluster, with the same
// login and timeouts. It reports false if the URL names something else.
func (e *Endpoint) SwitchToCluster() bool {
	o := e.single
	if o == nil {
		return false
	}
	e.single, e.cluster = nil, &redis.ClusterOptions{
		Addrs: e.Addrs, TLSConfig: o.TLSConfig, Protocol: o.Protocol, ClientName: o.ClientName, DisableIdentity: o.DisableIdentity,
		Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
		DialTimeout: o.DialTimeout, ReadTimeout: o.ReadTimeout, WriteTimeout: o.WriteTimeout,
		DialerRetries: o.DialerRetries, MaxRetries: o.MaxRetries,
	}
	return true
}

// NewRedisClient returns a client for what the URL names.
func (e *Endpoint) NewRedisClient() redis.UniversalClient {
	switch {
	case e.single != nil:
		return redis.NewClient(e.single)
	case e.cluster != nil:
		return redis.NewClusterClient(e.cluster)
	case !e.sharesLogin:
		return redis.NewFailoverClient(e.failover)
	}
	// go-redis gives these two options to Sentinel and to the data nodes alike. The hook is only
	// for Sentinel. The name is only for the data nodes, since it is sent before the hook logs in.
	o := *e.failover
	o.OnConnect, o.ClientName = e.logInToSentinel, ""
	client := redis.NewFailoverClient(&o)
	client.Options().OnConnect, client.Options().ClientName = nil, e.failover.ClientName
	return client
}

// logInToSentinel offers the data nodes' login to a Sentinel, which may have the same
// user, only the same password, or no login at all.
func (e *Endpoint) logInToSentinel(ctx context.Context, conn *redis.Conn) error {
	if e.User != "" {
		if err := conn.AuthACL(ctx, e.User, e.Password).Err(); !isReply(err) {
			return err
		}
	}
	err := conn.Auth(ctx, e.Password).Err()
	if isReply(err) && conn.Ping(ctx).Err() == nil {
		return nil
	}
	return e.Redact(err) // go-redis logs it
}

// isReply reports whether err is the server's answer, and not a fault of the connection.
func isReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// Redact hides the passwords in an error from Redis, which echoes the arguments
// of AUTH if it does not know that command. Other errors are returned as they are.
func (e *Endpoint) Redact(err error) error {
	passwords := [2]string{e.Password}
	if e.failover != nil {
		passwords[1] = e.failover.SentinelPassword
	}
	if err == nil || passwords == [2]string{} || !isReply(err) {
		return err
	}
	// Redis cuts long arguments short, so looking for the whole password is not enough.
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	for _, password := range passwords {
		if password != "" {
			text = strings.ReplaceAll(text, password, "***")
		}
	}
	if text == err.Error() {
		return err
	}
	return redactedError{text: text, cause: err}
}

// A redactedError has no Unwrap, since a logger might print the cause.
type redactedError struct {
	text  string
	cause error
}

func (r redactedError) Error() string        { return r.text }
func (r redactedError) Is(target error) bool { return errors.Is(r.cause, target) }
