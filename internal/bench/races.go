package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

const (
	raceTries = 100

	// lateCallerWait is how long a slow load goes on after a late caller has arrived.
	// That caller may be waiting for the load, so the load cannot wait for it forever.
	lateCallerWait = 20 * time.Millisecond
)

// raceContenders are those of the pages, and the libraries that run here with no cache in the process.
func raceContenders() []pageContender {
	return slices.Insert(pageContenders(), 1,
		pageContender{"go-redis/cache", remote, openGoRedisCache},
		pageContender{"go-zero", remote, openGoZero})
}

func compareRaces() {
	fmt.Printf("\nOld rows in %d tries of each race, on two instances 1 ms from Redis.\n\n", raceTries)
	fmt.Println("| Contender | After a slow load | During a slow load | Just after a delete |\n|---|--:|--:|--:|")
	for _, c := range raceContenders() {
		within(func(owner *scope) {
			addrs := delayed(owner, startServer(owner, "redis")[0], time.Millisecond)
			r := newRacetrack(owner, addrs, c).run(raceTries)
			fmt.Printf("| %s | %d | %d | %d |\n", c.name, r.slowLoad, r.lateCaller, r.cachedRow)
		})
	}
}

// A raceResult counts, for each race, the tries in which an old row was read.
// Only a read that began after the delete had returned can count.
type raceResult struct{ slowLoad, lateCaller, cachedRow int }

// A racetrack is two instances of one contender over one database. A reads and B writes.
type racetrack struct {
	*arena
	a, b   instance
	pauses sync.Map // from an id to the func() that its next load calls, once it has the row
}

func newRacetrack(owner *scope, addrs []string, c pageContender) *racetrack {
	t := &racetrack{arena: &arena{
		scope: owner, database: database{lines: usualLines, versions: newVersions()},
		server: "redis", addrs: addrs, name: testserver.Namespace(), codec: msgpackCodec{},
	}}
	t.afterRead = func(id int64) {
		if pause, ok := t.pauses.LoadAndDelete(id); ok {
			pause.(func())()
		}
	}
	t.a, t.b = c.open(t.arena), c.open(t.arena)
	time.Sleep(50 * time.Millisecond) // for subscriptions to stand
	return t
}

// run gives each try a row of its own.
func (t *racetrack) run(tries int) raceResult {
	var id int64
	count := func(race func(id int64) bool) (old int) {
		for range tries {
			id++
			if race(id) {
				old++
			}
		}
		return old
	}
	return raceResult{slowLoad: count(t.slowLoad), lateCaller: count(t.lateCaller), cachedRow: count(t.cachedRow)}
}

// slowLoad is this race:
//  1. A's loader reads the row.
//  2. B changes the row and deletes its key.
//  3. A's load finishes.
//  4. B reads, and then A.
func (t *racetrack) slowLoad(id int64) bool {
	finish := t.startSlowLoad(id)
	t.write(id)
	finish()
	oldInB, oldInA := t.readsOld(t.b, id), t.readsOld(t.a, id)
	return oldInB || oldInA
}

// lateCaller is this race:
//  1. A's loader reads the row.
//  2. B changes the row and deletes its key.
//  3. Another caller in A reads, while the load still runs.
func (t *racetrack) lateCaller(id int64) bool {
	finish := t.startSlowLoad(id)
	t.write(id)
	answer := make(chan bool)
	go func() { answer <- t.readsOld(t.a, id) }()
	select {
	case old := <-answer:
		finish()
		return old
	case <-time.After(lateCallerWait):
		finish()
		return <-answer
	}
}

// cachedRow is this race:
//  1. A has the row cached.
//  2. B changes the row and deletes its key.
//  3. A reads as soon as the delete has returned.
func (t *racetrack) cachedRow(id int64) bool {
	// B loads the row, since a client-side cache keeps what it reads and not what it loads.
	t.read(t.b, id)
	t.read(t.a, id)
	t.read(t.a, id)
	t.write(id)
	return t.readsOld(t.a, id)
}

// startSlowLoad starts a read in A, and returns once the loader has the row.
// The loader goes on when finish is called, and finish waits for the read to return.
func (t *racetrack) startSlowLoad(id int64) (finish func()) {
	hasRow, resume, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	t.pauses.Store(id, func() {
		close(hasRow)
		<-resume
	})
	go func() {
		defer close(done)
		t.read(t.a, id)
	}()
	<-hasRow
	return func() {
		close(resume)
		<-done
	}
}

func (t *racetrack) write(id int64) {
	t.versions.next(id)
	check(t.b.delete(context.Background(), id))
}

func (t *racetrack) read(from instance, id int64) product {
	p, err := from.get(context.Background(), id)
	verify(id, t.lines, &p, err)
	return p
}

func (t *racetrack) readsOld(from instance, id int64) bool {
	return t.read(from, id).Stock < t.versions.of(id)
}
