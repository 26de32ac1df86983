package main

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/dchest/captcha"

	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/examples/internal/program"
	"github.com/bestby-go/bestby/examples/internal/programtest"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// The library has one store for the whole process, so its users take turns.
var library sync.Mutex

func usePictureStore(t *testing.T, env program.Env) pictureStore {
	store, err := newPictureStore(env)
	if err != nil {
		t.Fatal(err)
	}
	library.Lock()
	t.Cleanup(library.Unlock)
	captcha.SetCustomStore(store)
	return store
}

func TestAPictureIsDrawnAndThenSolvedOnce(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		store := usePictureStore(t, programtest.Env(t, site))
		id := captcha.New()
		if err := captcha.WriteImage(io.Discard, id, captcha.StdWidth, captcha.StdHeight); err != nil {
			t.Fatal(err)
		}
		answer := store.Get(id, false)
		var all sync.WaitGroup
		var passes atomic.Int64
		for range 16 {
			all.Go(func() {
				if captcha.Verify(id, answer) {
					passes.Add(1)
				}
			})
		}
		all.Wait()
		if got := passes.Load(); got != 1 {
			t.Errorf("the answer passed %d times, want once", got)
		}
	})
}

func TestAnOutageRefusesTheRightAnswer(t *testing.T) {
	b, _ := memory.New()
	defer b.Close()
	store := usePictureStore(t, program.Env{Backend: b})
	id := captcha.New()
	answer := store.Get(id, false)
	b.SetError(errors.New("down"))
	if passed := captcha.Verify(id, answer); passed || len(answer) == 0 {
		t.Errorf("the answer %v passed: %t; want digits, and a refusal", answer, passed)
	}
}
