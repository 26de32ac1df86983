package aside_test

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

type (
	storeOptions = aside.StoreOptions[string, int]
	store        = aside.Store[string, int]
)

func newStore[K comparable, V any](t *testing.T, s *site, o aside.StoreOptions[K, V]) *aside.Store[K, V] {
	return storeOn(t, s, s.Open(), o)
}

func storeOn[K comparable, V any](t *testing.T, s *site, b backend.Backend, o aside.StoreOptions[K, V]) *aside.Store[K, V] {
	t.Helper()
	o.Name, o.Namespace, o.TTL = cmp.Or(o.Name, "row"), s.Namespace, cmp.Or(o.TTL, ttl.Session())
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	st, err := aside.NewStore(b, o)
	check(t, err)
	t.Cleanup(func() { _ = st.Close(t.Context()) })
	return st
}

// byHundred tags 100 to 199 as user 1, and so on.
func byHundred(_ string, n int) []string { return []string{fmt.Sprint("user ", n/100)} }

func increment(n int) (int, error) { return n + 1, nil }

// wantStored takes 0 for a missing key.
func wantStored(t *testing.T, st *store, key string, want int) {
	t.Helper()
	if got, err := st.Get(t.Context(), key); got != want || (want == 0) != errors.Is(err, aside.ErrNotFound) {
		t.Errorf("Get(%q) = %d, %v; want %d", key, got, err, want)
	}
}

// onExisting is every operation that needs key to exist.
func onExisting(ctx context.Context, st *store, key string) map[string]func() error {
	return map[string]func() error{
		"Get":      func() error { return errOf(st.Get(ctx, key)) },
		"Peek":     func() error { return errOf(st.Peek(ctx, key)) },
		"Replace":  func() error { return st.Replace(ctx, key, 101) },
		"Update":   func() error { return errOf(st.Update(ctx, key, increment)) },
		"Rename":   func() error { return st.Rename(ctx, key, key+" renamed") },
		"Take":     func() error { return errOf(st.Take(ctx, key)) },
		"Deadline": func() error { return errOf(st.Deadline(ctx, key)) },
		"Expire":   func() error { return st.Expire(ctx, key, ttl.For(time.Hour)) },
	}
}

func TestStoreOperations(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		ctx, st := t.Context(), newStore(t, s, storeOptions{Tags: byHundred, TTL: ttl.For(time.Hour)})
		for _, operation := range onExisting(ctx, st, "a") {
			is(t, operation(), aside.ErrNotFound)
		}
		check(t, st.Add(ctx, "a", 1))
		is(t, st.Add(ctx, "a", 2), aside.ErrExists)
		deadline, _ := st.Deadline(ctx, "a")
		time.Sleep(2 * time.Millisecond)
		check(t, st.Replace(ctx, "a", 5))
		is(t, errOf(st.Update(ctx, "a", func(int) (int, error) { return 9, errDatabase })), errDatabase)
		got, _ := st.Update(ctx, "a", increment)
		equal(t, "Update", got, 6)

		check(t, st.Set(ctx, "taken", 7))
		is(t, st.Rename(ctx, "a", "taken"), aside.ErrExists)
		is(t, st.Rename(ctx, "a", "a"), aside.ErrExists)
		check(t, st.Rename(ctx, "a", "b"))
		wantStored(t, st, "a", 0)
		equal(t, "the old key is on the server", stored(t, s.Open(), st.ServerKey("a")).Found, false)
		kept, _ := st.Deadline(ctx, "b")
		equal(t, "the deadline", kept, deadline)

		check(t, st.Expire(ctx, "b", ttl.Forever()))
		kept, _ = st.Deadline(ctx, "b")
		equal(t, "no deadline", kept, time.Time{})
		says(t, st.Expire(ctx, "b", ttl.For(-1)), "not positive")
		got, _ = st.Take(ctx, "b")
		equal(t, "Take", got, 6)
		wantStored(t, st, "b", 0)
		check(t, st.Expire(ctx, "taken", ttl.Unix(1)))
		wantStored(t, st, "taken", 0)
		check(t, st.DeleteTag(ctx, "user 0"))
		check(t, st.Close(ctx))
		is(t, st.Set(ctx, "a", 1), aside.ErrClosed)
	})
}

func TestDeleteTagFollowsTheValueAndTheRename(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		ctx, st := t.Context(), newStore(t, s, storeOptions{Tags: byHundred})
		check(t, errors.Join(st.Set(ctx, "stays", 100), st.Set(ctx, "leaves", 100), st.Set(ctx, "joins", 200), st.Set(ctx, "moves", 100)))
		check(t, errors.Join(st.Replace(ctx, "leaves", 200), st.Replace(ctx, "joins", 100), st.Rename(ctx, "moves", "moved")))
		check(t, newStore(t, s, storeOptions{Name: "other"}).DeleteTag(ctx, "user 2"))
		check(t, st.DeleteTag(ctx, "user 1"))
		check(t, st.Add(ctx, "stays", 101)) // a new login does not revive the others
		for key, want := range map[string]int{"stays": 101, "leaves": 200, "joins": 0, "moved": 0} {
			wantStored(t, st, key, want)
		}
	})
}

func TestDeleteTagReachesEntriesFromBeforeTheTag(t *testing.T) {
	withOrganisation := func(key string, n int) []string {
		return append(byHundred(key, n), fmt.Sprint("organisation ", n/1000))
	}
	backends.Each(t, func(t *testing.T, s *site) {
		ctx, st := t.Context(), newStore(t, s, storeOptions{Tags: withOrganisation})
		for i, before := range []*store{newStore(t, s, storeOptions{}), newStore(t, s, storeOptions{Tags: byHundred})} {
			doomed := 1000 * (i + 1)
			for name := range onExisting(ctx, st, "") {
				check(t, before.Set(ctx, name, doomed))
			}
			check(t, errors.Join(before.Set(ctx, "read", doomed), before.Set(ctx, "taken", doomed), before.Set(ctx, "spared", 9000)))
			wantStored(t, st, "read", doomed)

			check(t, st.DeleteTag(ctx, fmt.Sprint("organisation ", i+1)))
			check(t, st.Add(ctx, "taken", doomed+1))
			check(t, st.Expire(ctx, "taken", ttl.Forever())) // which extends the tag
			for name := range onExisting(ctx, st, "") {
				is(t, onExisting(ctx, st, name)[name](), aside.ErrNotFound)
			}
			for key, want := range map[string]int{"read": 0, "taken": doomed + 1, "spared": 9000} {
				wantStored(t, st, key, want)
			}
		}
	})
}

func TestDeleteTagIsRememberedWhileAnEntryFromBeforeTheTagCanLive(t *testing.T) {
	const month = 30 * 24 * time.Hour
	for name, o := range map[string]storeOptions{
		"TTL":    {TTL: ttl.For(month)},
		"TTLFor": {TTLFor: func(string, int) ttl.Policy { return ttl.For(month) }},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				ctx, before := t.Context(), newStore(t, s, o)
				o.Tags = byHundred
				st := newStore(t, s, o)
				check(t, errors.Join(before.Set(ctx, "earlier", 100), st.DeleteTag(ctx, "user 1")))
				time.Sleep(time.Second)
				check(t, before.Set(ctx, "later", 100))
				time.Sleep(month - time.Minute)
				wantStored(t, st, "earlier", 0)
				wantStored(t, st, "later", 100)
			})
		})
	}
}

func TestASessionSlidesToItsLimitAndItsTagWithIt(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		ctx, st := t.Context(), newStore(t, s, storeOptions{Tags: byHundred, TTLFor: func(key string, _ int) ttl.Policy {
			return map[string]ttl.Policy{"remembered": ttl.For(30 * day)}[key]
		}})
		check(t, errors.Join(st.Set(ctx, "0", 100), st.Set(ctx, "idle", 100), st.Set(ctx, "remembered", 200), st.Set(ctx, "extended", 300)))
		check(t, st.Expire(ctx, "extended", ttl.For(30*day)))
		for i := range 36 {
			wantStored(t, st, fmt.Sprint(i), 100)
			check(t, st.Rename(ctx, fmt.Sprint(i), fmt.Sprint(i+1)))
			if time.Sleep(20 * time.Minute); i == 0 {
				check(t, errOf(st.Deadline(ctx, "idle")))
			} else {
				wantStored(t, st, "idle", 0)
			}
		}
		wantStored(t, st, "36", 0)
		time.Sleep(29 * day)
		wantStored(t, st, "remembered", 200)
		wantStored(t, st, "extended", 300)
		time.Sleep(2 * day)
		equal(t, "bytes on the server", s.Open().(*backends.Process).Bytes(), 0)
	})
}

func TestPeekDoesNotKeepASessionAlive(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		ctx, st := t.Context(), newStore(t, s, storeOptions{Tags: byHundred})
		check(t, st.Set(ctx, "a", 100))
		time.Sleep(20 * time.Minute)
		got, err := st.Peek(ctx, "a")
		check(t, err)
		equal(t, "Peek", got, 100)
		time.Sleep(11 * time.Minute)
		is(t, errOf(st.Peek(ctx, "a")), aside.ErrNotFound)
	})
}

func TestASaveRenewsASlidingLifetimeToItsLimitAndKeepsAFixedOne(t *testing.T) {
	for name, save := range map[string]func(context.Context, *store, string) error{
		"Update":  func(ctx context.Context, st *store, key string) error { return errOf(st.Update(ctx, key, increment)) },
		"Replace": func(ctx context.Context, st *store, key string) error { return st.Replace(ctx, key, 101) },
		"Upsert": func(ctx context.Context, st *store, key string) error {
			return errOf(st.Upsert(ctx, key, func(n int, _ bool) (int, error) { return increment(n) }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				ctx, st, start := t.Context(), newStore(t, s, storeOptions{Tags: byHundred}), time.Now()
				check(t, errors.Join(st.Set(ctx, "sliding", 100), st.Set(ctx, "fixed", 200), st.Expire(ctx, "fixed", ttl.For(day))))
				for range 35 {
					time.Sleep(20 * time.Minute)
					for key, want := range map[string]time.Duration{"sliding": min(time.Since(start)+30*time.Minute, 12*time.Hour), "fixed": day} {
						check(t, save(ctx, st, key))
						deadline, err := st.Deadline(ctx, key)
						check(t, err)
						equal(t, "the lifetime of "+key, deadline.Sub(start), want)
					}
				}
			})
		})
	}
}

// meddling calls meddle before each request, with its number.
type meddling struct {
	backend.Backend
	requests, applies int
	meddle            func(n int) error
}

func (m *meddling) Get(ctx context.Context, keys []string, results []backend.Result) {
	m.requests++
	if results[0].Err = m.meddle(m.requests); results[0].Err == nil {
		m.Backend.Get(ctx, keys, results)
	}
}

func (m *meddling) Apply(ctx context.Context, ops []backend.Op) []error {
	m.requests, m.applies = m.requests+1, m.applies+1
	if err := m.meddle(m.requests); err != nil {
		return []error{err}
	}
	return m.Backend.Apply(ctx, ops)
}

// dying fails every request after the last.
func dying(b backend.Backend, last int) backend.Backend {
	return &meddling{Backend: b, meddle: func(n int) error { return map[bool]error{true: errDatabase}[n > last] }}
}

func TestASessionWhoseTagCannotBeWrittenDoesNotEscapeDeleteTag(t *testing.T) {
	for name, use := range map[string]func(context.Context, *store) error{
		"Update": func(ctx context.Context, st *store) error { return errOf(st.Update(ctx, "a", increment)) },
		"Rename": func(ctx context.Context, st *store) error { return st.Rename(ctx, "a", "b") },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				ctx, o := t.Context(), storeOptions{Tags: byHundred}
				check(t, newStore(t, s, storeOptions{}).Set(ctx, "a", 100))
				st, failing := newStore(t, s, o), &meddling{Backend: s.Open()}
				failing.meddle = func(n int) error {
					if n != 3 { // it reads the session, reads the tag, and then writes the tag
						return nil
					}
					check(t, st.DeleteTag(ctx, "user 1"))
					time.Sleep(time.Millisecond)
					return errDatabase
				}
				is(t, use(ctx, storeOn(t, s, failing, o)), aside.ErrUnavailable)
				wantStored(t, st, "a", 0)
				wantStored(t, st, "b", 0)
			})
		})
	}
}

func TestNothingThatRacesALogoutRevivesTheSession(t *testing.T) {
	t.Run("with its tag", func(t *testing.T) { raceLogouts(t, storeOptions{Tags: byHundred}) })
	t.Run("from before its tag", func(t *testing.T) { raceLogouts(t, storeOptions{}) })
}

// raceLogouts puts a logout before each request of each operation on a session.
func raceLogouts(t *testing.T, atLogin storeOptions) {
	backends.Each(t, func(t *testing.T, s *site) {
		ctx, b := t.Context(), s.Open()
		o := storeOptions{Tags: byHundred}
		logins, other := storeOn(t, s, b, atLogin), storeOn(t, s, b, o)
		for way, logout := range map[string]func(string) error{
			"Delete":    func(key string) error { return other.Delete(ctx, key) },
			"DeleteTag": func(string) error { return cmp.Or(other.DeleteTag(ctx, "user 1"), other.Set(ctx, "new login", 100)) },
		} {
			for name := range onExisting(ctx, other, "") {
				for step := 1; step <= 4; step++ {
					key := fmt.Sprint(way, name, step)
					raced := &meddling{Backend: b}
					raced.meddle = func(n int) error {
						if n == step {
							check(t, logout(key))
						}
						return nil
					}
					st := storeOn(t, s, raced, o)
					check(t, logins.Set(ctx, key, 100))
					ageByHalf(t, b, other.ServerKey(key))
					if err := onExisting(ctx, st, key)[name](); err != nil {
						is(t, err, aside.ErrNotFound)
					}
					if raced.requests >= step {
						wantStored(t, other, key, 0)
						wantStored(t, other, key+" renamed", 0)
					} else if raced.applies == 0 && name != "Deadline" && name != "Peek" {
						t.Errorf("%s wrote nothing", name)
					}
				}
			}
		}
	})
}

func TestALogoutLandsAfterItsContextHasEnded(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		st := newStore(t, s, storeOptions{Tags: byHundred})
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		expired, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		for _, ended := range slices.Repeat([]context.Context{cancelled, expired}, 20) {
			check(t, errors.Join(st.Set(t.Context(), "here", 100), st.Set(t.Context(), "everywhere", 200)))
			check(t, errors.Join(st.Delete(ended, "here"), st.DeleteTag(ended, "user 2")))
			wantStored(t, st, "here", 0)
			wantStored(t, st, "everywhere", 0)
		}
	})
}

// unanswering never answers a write.
type unanswering struct{ backend.Backend }

func (unanswering) Timeout() time.Duration { return time.Minute }

func (unanswering) Apply(ctx context.Context, ops []backend.Op) []error {
	<-ctx.Done()
	return slices.Repeat([]error{ctx.Err()}, len(ops))
}

func TestALogoutOutlastsACancellationButNotItsDeadline(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		st, began := storeOn(t, s, unanswering{s.Open()}, storeOptions{}), time.Now()
		hasty, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		is(t, st.Delete(hasty, "a"), aside.ErrUnavailable, context.DeadlineExceeded)
		equal(t, "the wait for a deadline", time.Since(began), time.Second)

		left, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		began = time.Now()
		is(t, st.Delete(left, "a"), aside.ErrUnavailable, context.Canceled)
		equal(t, "the wait after a cancellation", time.Since(began), time.Second+time.Minute)
	})
}

func TestARenameThatDiesLeavesTheSessionUnderExactlyOneKey(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		ctx, b := t.Context(), s.Open()
		st := storeOn(t, s, b, storeOptions{})
		for last := range 8 {
			from, to := fmt.Sprint("from", last), fmt.Sprint("to", last)
			check(t, st.Set(ctx, from, 1))
			err := storeOn(t, s, dying(b, last), storeOptions{}).Rename(ctx, from, to)
			if err == nil {
				from, to = to, from
			}
			wantStored(t, st, to, 0)
			wantStored(t, st, from, 1)
			if equal(t, "it committed", err == nil, last >= 3); err != nil {
				check(t, st.Rename(ctx, from, to))
				wantStored(t, st, to, 1)
			}
		}
	})
}

func TestAReadFinishesARenameThatDiedAfterItsCommit(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		ctx, b := t.Context(), s.Open()
		st := storeOn(t, s, b, storeOptions{})
		check(t, st.Set(ctx, "old", 1))
		check(t, storeOn(t, s, dying(b, 3), storeOptions{}).Rename(ctx, "old", "new"))
		wantStored(t, st, "new", 1)
		check(t, st.Delete(ctx, "old"))
		wantStored(t, st, "new", 1)
	})
}

func TestOfTwoRenamesOfOneSessionOnlyOneIsEverLive(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		ctx, b := t.Context(), s.Open()
		st := storeOn(t, s, b, storeOptions{})
		check(t, st.Set(ctx, "from", 1))
		dyingAfter := func(last int) *store {
			return storeOn(t, s, dying(b, last), storeOptions{})
		}
		is(t, dyingAfter(2).Rename(ctx, "from", "loser"), aside.ErrUnavailable)
		check(t, dyingAfter(3).Rename(ctx, "from", "winner"))
		wantStored(t, st, "loser", 0)
		wantStored(t, st, "winner", 1)
	})
}

func TestConcurrentUpdatesLoseNothingAndTakeHasOneWinner(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		ctx, o := t.Context(), storeOptions{TTL: ttl.For(time.Hour)}
		stores := []*store{newStore(t, s, o), newStore(t, s, o)}
		check(t, stores[0].Set(ctx, "n", 0))
		before, _ := stores[0].Deadline(ctx, "n")
		together(64, func(i int) { equal(t, "Update", errOf(stores[i%2].Update(ctx, "n", increment)), nil) })
		wantStored(t, stores[0], "n", 64)
		after, _ := stores[0].Deadline(ctx, "n")
		equal(t, "the deadline", after, before)

		var winners atomic.Int64
		together(64, func(i int) {
			if errOf(stores[i%2].Take(ctx, "n")) == nil {
				winners.Add(1)
			}
		})
		equal(t, "winners", winners.Load(), 1)
	})
}

func TestALostReplyNeverAppliesAWriteTwice(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, s *site) {
		b, relay := s.OpenRelayed(backends.Patient)
		ctx, st := t.Context(), storeOn(t, s, b, storeOptions{})
		check(t, st.Delete(ctx, "n")) // loads the script
		const anEntry = "\xbe\x57\x02\x06"
		relay.LoseReply(anEntry)
		is(t, st.Add(ctx, "n", 1), aside.ErrUnavailable)
		relay.LoseReply(anEntry)
		is(t, errOf(st.Update(ctx, "n", increment)), aside.ErrUnavailable)
		wantStored(t, st, "n", 2)
	})
}

func TestASlidingReadIsOneRequest(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, s *site) {
		b, relay := s.OpenRelayed(backends.Patient)
		st := storeOn(t, s, b, storeOptions{TTL: ttl.Sliding(day, day*2)})
		check(t, st.Set(t.Context(), "a", 1))
		before := relay.Requests.Load()
		for range 10 {
			wantStored(t, st, "a", 1)
		}
		equal(t, "requests", relay.Requests.Load()-before, 10)
	})
}

func TestAStoreOutageSaysSoAndShowsNoKey(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		const secret = "hunter2"
		b, fail, heal := s.OpenBreakable()
		ctx, log := t.Context(), &testserver.Log{}
		st := storeOn(t, s, b, storeOptions{Logger: log.Logger(), Tags: func(string, int) []string { return []string{secret} }})
		check(t, st.Set(ctx, secret, 1))
		equal(t, "the key is on the server", strings.Contains(st.ServerKey(secret)+string(stored(t, b, st.ServerKey(secret)).Value), secret), false)

		fail()
		operations := onExisting(ctx, st, secret)
		operations["Set"] = func() error { return st.Set(ctx, secret, 2) }
		operations["Add"] = func() error { return st.Add(ctx, secret, 2) }
		operations["Delete"] = func() error { return st.Delete(ctx, secret) }
		operations["DeleteTag"] = func() error { return st.DeleteTag(ctx, secret) }
		for name, operation := range operations {
			if err := operation(); !errors.Is(err, aside.ErrUnavailable) || errors.Is(err, aside.ErrNotFound) || strings.Contains(err.Error(), secret) {
				t.Errorf("%s: %v", name, err)
			}
		}
		heal()
		testserver.Eventually(t, "the session is back", func() bool { return errOf(st.Get(ctx, secret)) == nil })
		testserver.Eventually(t, "the end of the outage is logged", func() bool { return log.Count("available again") > 0 })
		equal(t, "the log", fmt.Sprint(log.Count("level=WARN"), log.Count("available again"), log.Count(secret)), "1 1 0")
	})
}

func TestAFullRedisServesSessionsAndLogoutsAndRefusesNewOnes(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	ctx, s := t.Context(), backends.At(t, "redis", server.Addr)
	st := newStore(t, s, storeOptions{Tags: byHundred})
	check(t, errors.Join(st.Set(ctx, "a", 100), st.Set(ctx, "b", 200), st.Set(ctx, "c", 300), st.Set(ctx, "d", 300)))
	check(t, newStore(t, s, storeOptions{}).Set(ctx, "untagged", 500))
	ageByHalf(t, s.Open(), st.ServerKey("a"))
	before, _ := st.Deadline(ctx, "a")
	server.Do("config", "set", "maxmemory", "1")

	for _, err := range []error{st.Set(ctx, "new", 100), st.Add(ctx, "new", 400), st.Rename(ctx, "a", "new")} {
		is(t, err, aside.ErrUnavailable, backend.ErrFull)
	}
	wantStored(t, st, "a", 100)
	after, _ := st.Deadline(ctx, "a")
	equal(t, "it was renewed", after.After(before), true)
	check(t, errors.Join(st.Delete(ctx, "a"), st.DeleteTag(ctx, "user 2"), errOf(st.Take(ctx, "c"))))
	for key, want := range map[string]int{"a": 0, "b": 0, "c": 0, "d": 300, "untagged": 500} {
		wantStored(t, st, key, want)
	}
}

func TestAnOversizedValueIsAnErrorAndTheOldOneStays(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		ctx, st := t.Context(), newStore(t, s, aside.StoreOptions[string, []byte]{})
		huge := make([]byte, 32<<20+1)
		if s.Name == "memcached" {
			huge = huge[:2<<20]
			_, _ = rand.Read(huge)
		}
		check(t, st.Set(ctx, "a", []byte("old")))
		is(t, st.Set(ctx, "a", huge), backend.ErrTooLarge)
		is(t, st.Replace(ctx, "a", huge), backend.ErrTooLarge)
		got, _ := st.Get(ctx, "a")
		equal(t, "the value", string(got), "old")
	})
}

func TestACorruptEntryIsAnErrorForAStore(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		st := newStore(t, s, storeOptions{})
		plant(t, s.Open(), st.ServerKey("a"), []byte("foreign"))
		for _, operation := range onExisting(t.Context(), st, "a") {
			says(t, operation(), "not written by bestby")
		}
		check(t, st.Set(t.Context(), "a", 1))
		wantStored(t, st, "a", 1)
	})
}

// These bytes were written by format version 1. They must open in every release.
func TestVersion1EntriesOpenWholeEvenAfterTheTypeHasChanged(t *testing.T) {
	type session struct {
		User    string
		Roles   []string
		Since   time.Time
		Added   int
		Comment string
	}
	inBubble(t, func(t *testing.T, s *site) {
		plantGolden(t, s, goldenVersion1)
		st := newStore(t, s, aside.StoreOptions[string, session]{Name: "session"})
		for key, want := range map[string]string{
			"sliding": "ada [admin] 1999-12-31T18:00:00.5+01:00 0 0 2000-01-01T00:30:00Z",
			"forever": "bob [] 0001-01-01T00:00:00Z 0 5000 0001-01-01T00:00:00Z",
		} {
			got, err := st.Get(t.Context(), key)
			check(t, err)
			deadline, _ := st.Deadline(t.Context(), key)
			equal(t, key, fmt.Sprintf("%s %v %s %d %d %s", got.User, got.Roles, got.Since.Format(time.RFC3339Nano), got.Added, len(got.Comment), deadline.UTC().Format(time.RFC3339)), want)
		}
		check(t, st.DeleteTag(t.Context(), "ada"))
		is(t, errOf(st.Get(t.Context(), "sliding")), aside.ErrNotFound)
	})
}

//go:embed testdata/store-v1.txt
var goldenVersion1 string
