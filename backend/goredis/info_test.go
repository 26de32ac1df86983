package goredis

import (
	"fmt"
	"testing"
	"time"
)

func replyWith(id int) *info {
	return &info{reply: fmt.Appendf(nil, "$9\r\nrole:master\r\nmaster_replid:%d\r\n", id)}
}

func TestAServerThatRestartsOftenIsNotTakenForAProxy(t *testing.T) {
	l, now := lives{changed: func() {}, warn: func(cause error) { t.Fatalf("got the warning %v", cause) }}, time.Now()
	for answers := range 1000 {
		l.learn(replyWith(1+answers/2), now)
	}
}

func TestALateAnswerDoesNotBringBackAnOldLife(t *testing.T) {
	l, now := lives{}, time.Now()
	newer, older := l.learn(replyWith(2), now), l.learn(replyWith(1), now.Add(-time.Millisecond))
	if older == newer || l.last() != newer {
		t.Errorf("the last life is %d, want %d and not %d", l.last(), newer, older)
	}
}

func TestANodeIsAskedWhenItsAnswerIsOldOrATripFailed(t *testing.T) {
	for name, c := range map[string]struct {
		answer *info
		age    time.Duration
		failed bool
		want   bool
	}{
		"fresh":            {answer: replyWith(1), age: askInterval},
		"old":              {answer: replyWith(1), age: askInterval + 1, want: true},
		"failed":           {answer: replyWith(1), failed: true, want: true},
		"untold":           {answer: &info{}, age: time.Second},
		"untold, long ago": {answer: &info{}, age: time.Minute, want: true},
	} {
		l, now := lives{warn: func(error) {}}, time.Now()
		l.learn(c.answer, now)
		if c.failed {
			l.fail(errUnsteady, now)
		}
		if _, ask := l.known(now.Add(c.age)); ask != c.want {
			t.Errorf("%s: asking is %v, want %v", name, ask, c.want)
		}
	}
}

func FuzzInfo(f *testing.F) {
	f.Add([]byte("$9\r\nrole:slave\r\nmaster_replid:1\r\n"), uint8(7))
	f.Add([]byte("-NOPERM\r\n"), uint8(0))
	f.Fuzz(func(t *testing.T, reply []byte, cut uint8) {
		var answer info
		at := min(int(cut), len(reply))
		_, _ = answer.Write(reply[:at])
		_, _ = answer.Write(reply[at:])
		_ = answer.failure() // it must not panic
		if life, err := answer.life(); (life == 0) != (err != nil) {
			t.Fatalf("got life %d and %v, want exactly one", life, err)
		}
	})
}
