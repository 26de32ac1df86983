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
	client.MaxIdleConns = connections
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
	hidden := reflect.ValueOf(client).Elem().FieldByName("selector")
	if hidden.IsValid() && !hidden.IsNil() {
		switch hidden = hidden.Elem(); hidden.Type() {
		case reflect.TypeFor[*memcache.ServerList]():
			names = serverNames(hidden)
			return names, func(key string) int {
				if len(names) == 1 {
					return 0
				}
				return int(crc32.ChecksumIEEE([]byte(key)) % uint32(len(names)))
			}
		case reflect.TypeFor[*rendezvous]():
			var r rendezvous
			for _, name := range serverNames(hidden) {
				names, r.seeds = append(names, name), append(r.seeds, xxhash.Sum64String(name))
			}
			return names, r.pick
		}
	}
	return []string{"memcached"}, func(string) int { return 0 }
}

func serverNames(selector reflect.Value) (names []string) {
	for _, addr := range selector.Elem().FieldByName("addrs").Seq2() {
		names = append(names, addr.Elem().Elem().FieldByName("str").String())
	}
	return names
}
