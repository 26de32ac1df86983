// Captcha sends a code that lasts five minutes, allows five guesses and works
// once, and refuses to send another within a minute, or more than five in an hour.
// picture.go fits a Store to a library that draws captchas.
package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/examples/internal/program"
	"github.com/bestby-go/bestby/ttl"
)

const (
	maxAttempts = 5 // for each code
	maxCodes    = 5 // for each recipient, in an hour
)

var (
	errTooSoon = errors.New("wait a minute before asking again")
	errTooMany = errors.New("too many codes were asked for; try again later")
	errWrong   = errors.New("the code is wrong")
	errNoCode  = errors.New("there is no code to guess; ask for a new one")
)

type challenge struct {
	Code     string
	Attempts int
}

func (c challenge) matches(guess string) bool {
	return subtle.ConstantTimeCompare([]byte(c.Code), []byte(guess)) == 1
}

type captchas struct {
	codes     *aside.Store[string, challenge]
	cooldowns *aside.Store[string, bool]
	requests  *aside.Store[string, int]
}

func newCaptchas(env program.Env) (captchas, error) {
	codes, errCodes := aside.NewStore(env.Backend, aside.StoreOptions[string, challenge]{Name: "code", Namespace: env.Namespace, TTL: ttl.Captcha()})
	cooldowns, errCooldowns := aside.NewStore(env.Backend, aside.StoreOptions[string, bool]{Name: "cooldown", Namespace: env.Namespace, TTL: ttl.For(time.Minute)})
	requests, errRequests := aside.NewStore(env.Backend, aside.StoreOptions[string, int]{Name: "requests", Namespace: env.Namespace, TTL: ttl.For(time.Hour)})
	return captchas{codes: codes, cooldowns: cooldowns, requests: requests}, errors.Join(errCodes, errCooldowns, errRequests)
}

func (c captchas) issue(ctx context.Context, recipient string) (code string, err error) {
	if err := c.cooldowns.Add(ctx, recipient, true); errors.Is(err, aside.ErrExists) {
		return "", errTooSoon
	} else if err != nil {
		return "", err
	}
	// Each new code brings new guesses, so the attempts to get one are counted too.
	requests, err := c.requests.Upsert(ctx, recipient, func(n int, _ bool) (int, error) { return n + 1, nil })
	if err != nil {
		return "", err
	}
	if requests > maxCodes {
		return "", errTooMany
	}
	n, err := rand.Int(rand.Reader, big.NewInt(1_000_000))
	if err != nil {
		return "", err
	}
	code = fmt.Sprintf("%06d", n)
	return code, c.codes.Set(ctx, recipient, challenge{Code: code})
}

func (c captchas) verify(ctx context.Context, recipient, guess string) error {
	// Count before comparing, or guesses that arrive together would all be tried.
	current, err := c.codes.Update(ctx, recipient, func(current challenge) (challenge, error) {
		if current.Attempts++; current.Attempts > maxAttempts {
			return current, errNoCode
		}
		return current, nil
	})
	if err == nil && current.matches(guess) {
		current, err = c.codes.Take(ctx, recipient) // only one caller gets it
	}
	switch {
	case errors.Is(err, aside.ErrNotFound):
		return errNoCode
	case err == nil && !current.matches(guess):
		return errWrong
	}
	return err
}

func main() { program.Main(run) }

func run(ctx context.Context, env program.Env) error {
	c, err := newCaptchas(env)
	if err != nil {
		return err
	}
	recipient := rand.Text() // a phone number or an address
	code, err := c.issue(ctx, recipient)
	if err != nil {
		return err
	}
	_, err = c.issue(ctx, recipient)
	fmt.Fprintln(env.Out, "asking again:", err)
	fmt.Fprintln(env.Out, "a wrong guess:", c.verify(ctx, recipient, "guess"))
	fmt.Fprintln(env.Out, "the right code is accepted:", c.verify(ctx, recipient, code) == nil)
	fmt.Fprintln(env.Out, "using it again:", c.verify(ctx, recipient, code))
	return nil
}
