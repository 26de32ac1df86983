// Package shared keeps one value of a type for all the Caches and Stores on a
// backend, for as long as any of them is open.
package shared

import "sync"

type slot[T any] struct {
	mu    sync.Mutex
	users int
	value *T
}

type slotKey[T any] struct{}

// Acquire returns the T in a backend's shared map, which create makes for the
// first user. Each user calls release once; the last one must stop the T.
func Acquire[T any](m *sync.Map, create func() *T) (value *T, release func() (last bool)) {
	stored, _ := m.LoadOrStore(slotKey[T]{}, &slot[T]{})
	s := stored.(*slot[T])
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		s.value = create()
	}
	s.users++
	return s.value, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.users--
		if s.users == 0 {
			s.value = nil
		}
		return s.users == 0
	}
}
