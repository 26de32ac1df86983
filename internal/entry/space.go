package entry

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

const (
	// MaxKey is the length of the longest server key. It is memcached's limit.
	MaxKey = 250

	maxPrefix = 200 // leaves room for a hash
)

// Space is the keys of one Cache or Store. No readable key starts with #, so
// that marks all the others.
type Space struct {
	namespace string // escaped, and with its colon
	prefix    string
}

// NewSpace checks a name and an optional namespace.
func NewSpace(namespace, name string) (Space, error) {
	if name == "" {
		return Space{}, errors.New("the option Name is required")
	}
	s := Space{namespace: url.QueryEscape(cmp.Or(namespace, "bb")) + ":"}
	if s.prefix = s.namespace + url.QueryEscape(name) + ":"; len(s.prefix) > maxPrefix {
		return Space{}, fmt.Errorf("the options Namespace and Name take %d bytes of a key, and may take %d", len(s.prefix), maxPrefix)
	}
	return s, nil
}

// Key is the server key of a Cache entry.
func (s Space) Key(text []byte) string { return string(appendReadable(nil, s.prefix, text)) }

// Hashed is Key for a Cache with HashKeys.
func (s Space) Hashed(text []byte) string { return string(appendHashed(nil, s.prefix, 'k', text)) }

// Name is the name of the Cache or Store.
func (s Space) Name() string {
	name, _ := url.QueryUnescape(strings.TrimSuffix(s.prefix[len(s.namespace):], ":"))
	return name
}

// Tag is the server key of a tag that the Caches of the namespace share.
func (s Space) Tag(tag string) string {
	return string(appendReadable(make([]byte, 0, MaxKey), s.TagTopic()+":", []byte(tag)))
}

// Secret is the server key of a Store entry.
func (s Space) Secret(text []byte) string { return string(appendHashed(nil, s.prefix, 's', text)) }

// SecretTag is the server key of a Store's tag.
func (s Space) SecretTag(tag string) string {
	return string(appendHashed(make([]byte, 0, MaxKey), s.prefix, 't', []byte(tag)))
}

// Probe is the nth of some keys that are never written.
func (s Space) Probe(n int) string { return fmt.Sprint(s.prefix, "#probe", n) }

// Topic is where invalidations of the Cache's keys are announced.
func (s Space) Topic() string { return s.prefix + "#keys" }

// TagTopic is where invalidations of the namespace's tags are announced.
func (s Space) TagTopic() string { return s.namespace + "#tag" }

func appendReadable(key []byte, prefix string, text []byte) []byte {
	plain := len(prefix)+len(text) <= MaxKey
	for i := 0; plain && i < len(text); i++ {
		// Braces would let a key choose its Cluster slot.
		c := text[i]
		plain = c > ' ' && c <= '~' && c != '{' && c != '}' && (c != '#' || i > 0)
	}
	if !plain {
		return appendHashed(key, prefix, 'k', text)
	}
	return append(append(key, prefix...), text...)
}

func appendHashed(key []byte, prefix string, mark byte, text []byte) []byte {
	sum := sha256.Sum256(text)
	return base64.RawURLEncoding.AppendEncode(append(append(key, prefix...), '#', mark), sum[:])
}

// IsSecret reports whether key came from [Space.Secret].
func IsSecret(key string) bool { return strings.Contains(key, ":#s") }

// Marker is the server key of the Cache's marker.
func (s Space) Marker() string { return s.prefix + "#clear" }

// SpaceOf returns the Space of a Cache's key or tag. Names are escaped, so the first
// two colons end them.
func SpaceOf(key string) Space {
	namespace, rest, _ := strings.Cut(key, ":")
	name, _, _ := strings.Cut(rest, ":")
	return Space{namespace: key[:min(len(key), len(namespace)+1)], prefix: key[:min(len(key), len(namespace)+len(name)+2)]}
}

// TopicOf returns where invalidations of a Cache's key or tag are announced.
func TopicOf(key string) string {
	s := SpaceOf(key)
	if s.prefix == s.TagTopic()+":" {
		return s.TagTopic()
	}
	return s.Topic()
}
