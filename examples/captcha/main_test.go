package main

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/examples/internal/programtest"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func TestOneRecipient(t *testing.T) {
	programtest.WantOutput(t, run, `asking again: wait a minute before asking again
a wrong guess: the code is wrong
the right code is accepted: true
using it again: there is no code to guess; ask for a new one
`)
}

func TestGuessesThatArriveTogether(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		c, _ := newCaptchas(programtest.Env(t, site))
		count := func(recipient, guess string, outcome error) int64 {
			var all sync.WaitGroup
			var n atomic.Int64
			for range 64 {
				all.Go(func() {
					if errors.Is(c.verify(t.Context(), recipient, guess), outcome) {
						n.Add(1)
					}
				})
			}
			all.Wait()
			return n.Load()
		}
		a, _ := c.issue(t.Context(), "a")
		b, _ := c.issue(t.Context(), "b")
		got := [...]int64{count("a", "wrong", errWrong), count("a", a, nil), count("b", b, nil), count("missing", "", errNoCode)}
		if got != [...]int64{maxAttempts, 0, 1, 64} {
			t.Errorf("wrong guesses tried, then passes after them, passes of a right code, and refusals of an empty answer: %v", got)
		}
	})
}

func TestTheCooldownAndTheCodeExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := newCaptchas(programtest.Env(t, backends.NewSite(t, "memory")))
		_, _ = c.issue(t.Context(), "a")
		time.Sleep(time.Minute)
		code, err := c.issue(t.Context(), "a")
		time.Sleep(5*time.Minute - time.Millisecond)
		if err != nil || !errors.Is(c.verify(t.Context(), "a", ""), errWrong) {
			t.Errorf("no new code after the cooldown: %v", err)
		}
		if time.Sleep(time.Millisecond); !errors.Is(c.verify(t.Context(), "a", code), errNoCode) {
			t.Error("the code outlived five minutes")
		}
	})
}

func TestARecipientGetsFiveCodesInAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := newCaptchas(programtest.Env(t, backends.NewSite(t, "memory")))
		for minute := range 61 {
			var want error
			if minute >= maxCodes && minute < 60 {
				want = errTooMany
			}
			if _, err := c.issue(t.Context(), "a"); !errors.Is(err, want) {
				t.Fatalf("minute %d: got %v, want %v", minute, err, want)
			}
			time.Sleep(time.Minute)
		}
	})
}
