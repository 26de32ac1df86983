package memcached

import (
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"reflect"
	"slices"
	"strings"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/cespare/xxhash/v2"
)

// NewClient returns a client that places keys by consistent (rendezvous)
// hashing: a server that joins or leaves moves only its own share of the keys,
// and the order of addrs does not matter. An address is host:port or the path
// of a socket; host names are resolved at each connection.
func NewClient(addrs ...string) (*memcache.Client, error) {
	if len(addrs) == 0 {
		return nil, errors.New("memcached: no server address is given")
	}
	r := &rendezvous{}
	for _, addr := range addrs {
		a := &address{ntw: "unix", str: strings.TrimSpace(addr)}
		if !strings.HasPrefix(a.str, "/") && !strings.HasPrefix(a.str, ".") {
			a.ntw = "tcp"
			if _, port, err := net.SplitHostPort(a.str); err != nil || port == "" {
				return nil, fmt.Errorf("memcached: the address %q is neither host:port nor the path of a socket", addr)
			}
		}
		r.addrs, r.seeds = append(r.addrs, a), append(r.seeds, xxhash.Sum64String(a.str))
	}
	client := memcache.NewFromSelector(r)
	client.MaxIdleConns = defaultConnections
	return client, nil
}

// address and rendezvous name their fields as gomemcache's own do, so that
// placement reads both alike.
type address struct{ ntw, str string }

func (a *address) Network() string { return a.ntw }
func (a *address) String() string  { return a.str }

type rendezvous struct {
	addrs []net.Addr
	seeds []uint64
}

func (r *rendezvous) PickServer(key string) (net.Addr, error) { return r.addrs[r.pick(key)], nil }

func (r *rendezvous) Each(f func(net.Addr) error) error {
	for _, addr := range r.addrs {
		if err := f(addr); err != nil {
			return err
		}
	}
	return nil
}

// pick must never change: Store entries would be looked for on other servers.
func (r *rendezvous) pick(key string) int {
	hash, winner, best := xxhash.Sum64String(key), 0, uint64(0)
	for i, seed := range r.seeds {
		score := (hash ^ seed) * 0x9e3779b97f4a7c15
		score = (score ^ score>>32) * 0xd6e8feb86659fd93
		if score > best {
			winner, best = i, score
		}
	}
	return winner
}

// placement lists the client's servers, and predicts which one gets a key.
// The prediction only groups requests; the client still routes them.
func placement(client *memcache.Client, selector memcache.ServerSelector) (names []string, pick func(key string) int) {
	if selector != nil {
		_ = selector.Each(func(addr net.Addr) error { // its only errors are ours
			names = append(names, addr.String())
			return nil
		})
		return names, func(key string) int {
			addr, err := selector.PickServer(key)
			if err != nil {
				return 0
			}
			return max(0, slices.Index(names, addr.String()))
		}
	}

	// gomemcache offers no way to ask a client for its selector.
	hidden := field(reflect.ValueOf(client), "selector")
	if names, ok := serverNames(hidden); ok {
		switch indirect(hidden).Type() {
		case reflect.TypeFor[memcache.ServerList]():
			return names, func(key string) int {
				if len(names) == 1 {
					return 0
				}
				return int(crc32.ChecksumIEEE([]byte(key)) % uint32(len(names)))
			}
		case reflect.TypeFor[rendezvous]():
			var r rendezvous
			for _, name := range names {
				r.seeds = append(r.seeds, xxhash.Sum64String(name))
			}
			return names, r.pick
		}
	}
	return []string{"memcached"}, func(string) int { return 0 }
}

// serverNames reports false unless the selector's private fields are as expected.
func serverNames(selector reflect.Value) (names []string, ok bool) {
	addrs := field(selector, "addrs")
	if addrs.Kind() != reflect.Slice {
		return nil, false
	}
	for _, addr := range addrs.Seq2() {
		name := field(addr, "str")
		if name.Kind() != reflect.String {
			return nil, false
		}
		names = append(names, name.String())
	}
	return names, true
}

// field returns the zero Value unless v leads to a struct that has such a field.
func field(v reflect.Value, name string) reflect.Value {
	if v = indirect(v); v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	found, ok := v.Type().FieldByName(name)
	if !ok {
		return reflect.Value{}
	}
	value, _ := v.FieldByIndexErr(found.Index) // zero behind a nil pointer
	return value
}

func indirect(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return v
}
