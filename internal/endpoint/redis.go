package endpoint

import (
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"
)

// RedisOptions returns what the URL says, and leaves the rest to go-redis.
func (e *Endpoint) RedisOptions() *redis.UniversalOptions {
	return &redis.UniversalOptions{
		Addrs: e.Addrs, Username: e.User, Password: e.Password, DB: e.DB, TLSConfig: e.TLS, IsClusterMode: e.Cluster,
		MasterName: e.Master, SentinelUsername: e.User, SentinelPassword: e.Password,
	}
}

// Redact hides the password in an error from Redis, which echoes the arguments
// of AUTH if it does not know that command. Other errors are returned as they are.
func (e *Endpoint) Redact(err error) error {
	if err == nil || e.Password == "" {
		return err
	}
	if _, fromServer := errors.AsType[redis.Error](err); !fromServer {
		return err
	}
	// Redis cuts long arguments short, so looking for the whole password is not enough.
	text, _, echoes := strings.Cut(err.Error(), ", with args beginning with")
	if !echoes && !strings.Contains(text, e.Password) {
		return err
	}
	return redactedError{text: strings.ReplaceAll(text, e.Password, "***"), cause: err}
}

// A redactedError has no Unwrap, since a logger might print the cause.
type redactedError struct {
	text  string
	cause error
}

func (r redactedError) Error() string        { return r.text }
func (r redactedError) Is(target error) bool { return errors.Is(r.cause, target) }
