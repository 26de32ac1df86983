package keyspace

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/task"
)

const (
	// JournalSize is how many deletes a Journal keeps.
	JournalSize = 100_000

	checkLifeEvery = 500 * time.Millisecond
	repeatBatch    = 1024
)

// A Journal keeps recent deletes, and repeats each one if the server that took it
// begins a new life: a restart or a failover may have undone it.
type Journal[T any] struct {
	backend backend.Backend
	mortal  backend.Mortal // nil if its servers never go back
	keep    time.Duration
	repeat  func(ctx context.Context, keys []string, details []T) []error
	tasks   *task.Group
	untold  sync.Map // the shards that have answered without telling their life

	mu       sync.Mutex
	notes    map[string]*list.Element
	byAge    list.List // of *note[T], oldest first
	lives    map[uint64]*lifeNotes
	watching bool
}

type note[T any] struct {
	key    string
	detail T
	life   uint64
	at     time.Time
}

// lifeNotes counts the notes of one life of one server.
type lifeNotes struct {
	notes   int
	witness string // one of their keys: reading it shows the life of whoever has it now
}

// NewJournal returns a Journal that keeps a delete for so long. It must be closed.
func NewJournal[T any](b backend.Backend, keep time.Duration, repeat func(context.Context, []string, []T) []error) *Journal[T] {
	j := &Journal[T]{backend: b, keep: keep, repeat: repeat, tasks: task.NewGroup()}
	j.mortal, _ = backend.As[backend.Mortal](b)
	j.notes, j.lives = map[string]*list.Element{}, map[uint64]*lifeNotes{}
	return j
}

// Close stops the repeating.
func (j *Journal[T]) Close() { j.tasks.Stop() }

// MustRead reports whether keys must be read before they are deleted, because one of
// their servers has not answered yet, and so its life is unknown.
func (j *Journal[T]) MustRead(keys []string) bool {
	return j.mortal != nil && slices.ContainsFunc(keys, func(key string) bool {
		if j.mortal.Life(key) != 0 {
			return false
		}
		_, untold := j.untold.Load(j.backend.Shard(key))
		return !untold
	})
}

// Life returns the life of key's server. Ask after the read that MustRead calls for, and before
// the delete is sent: afterwards, another request may already have met the server's successor.
func (j *Journal[T]) Life(key string) uint64 {
	if j.mortal == nil {
		return 0
	}
	life := j.mortal.Life(key)
	if life == 0 {
		j.untold.Store(j.backend.Shard(key), nil)
	}
	return life
}

// Add notes a delete, with what Life said before it.
func (j *Journal[T]) Add(key string, before uint64, detail T) {
	if before == 0 && j.mortal != nil {
		before = j.mortal.Life(key) // the server may have begun to tell
	}
	if before == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if old := j.notes[key]; old != nil {
		j.removeLocked(old)
	} else if len(j.notes) == JournalSize {
		j.removeLocked(j.byAge.Front())
	}
	n := &note[T]{key: key, detail: detail, at: time.Now()}
	j.notes[key] = j.byAge.PushBack(n)
	j.enrolLocked(n, before)
	if !j.watching {
		j.watching = j.tasks.Go(j.watch)
	}
}

func (j *Journal[T]) enrolLocked(n *note[T], id uint64) {
	if j.lives[id] == nil {
		j.lives[id] = &lifeNotes{}
	}
	n.life, j.lives[id].witness = id, n.key
	j.lives[id].notes++
}

func (j *Journal[T]) withdrawLocked(n *note[T]) {
	l := j.lives[n.life]
	l.notes--
	if l.notes == 0 {
		delete(j.lives, n.life)
	}
}

func (j *Journal[T]) removeLocked(e *list.Element) {
	n := j.byAge.Remove(e).(*note[T])
	delete(j.notes, n.key)
	j.withdrawLocked(n)
}

// watch runs while anything is kept.
func (j *Journal[T]) watch() {
	for ctx := j.tasks.Context(); task.Sleep(ctx, checkLifeEvery); {
		ids, witnesses := j.currentLives()
		if ids == nil {
			return
		}
		results := make([]backend.Result, len(ids))
		j.backend.Get(ctx, witnesses, results)
		for i, r := range results {
			switch {
			case errors.Is(r.Err, backend.ErrClosed):
				return
			case r.Err == nil && r.Life != 0 && r.Life != ids[i]:
				for notes := range slices.Chunk(j.notesOf(ids[i]), repeatBatch) {
					j.repeatIn(ctx, notes, r.Life)
				}
			}
		}
	}
}

// currentLives drops the notes that are too old, and returns the lives of the rest.
func (j *Journal[T]) currentLives() (ids []uint64, witnesses []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for e := j.byAge.Front(); e != nil && time.Since(e.Value.(*note[T]).at) > j.keep; e = j.byAge.Front() {
		j.removeLocked(e)
	}
	for id, l := range j.lives {
		ids, witnesses = append(ids, id), append(witnesses, l.witness)
	}
	j.watching = ids != nil
	return ids, witnesses
}

// notesOf returns the newest first, since those are the likeliest to be lost.
func (j *Journal[T]) notesOf(id uint64) (notes []*note[T]) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for e := j.byAge.Back(); e != nil; e = e.Prev() {
		if n := e.Value.(*note[T]); n.life == id {
			notes = append(notes, n)
		}
	}
	return notes
}

// repeatIn repeats notes, and moves them to the new life, which may be lost too.
// Those that fail stay behind, and so are tried again.
func (j *Journal[T]) repeatIn(ctx context.Context, notes []*note[T], newLife uint64) {
	keys, details, lives := make([]string, len(notes)), make([]T, len(notes)), make([]uint64, len(notes))
	for i, n := range notes {
		keys[i], details[i] = n.key, n.detail
		// Ask before the repeat, as for any delete. After a resharding, not all keys are on one server.
		lives[i] = cmp.Or(j.mortal.Life(n.key), newLife)
	}
	errs := j.repeat(ctx, keys, details)

	j.mu.Lock()
	defer j.mu.Unlock()
	for i, n := range notes {
		if e := j.notes[n.key]; errs[i] == nil && e != nil && e.Value == n {
			j.withdrawLocked(n)
			j.enrolLocked(n, lives[i])
		}
	}
}
