// Captcha sends a code that lasts five minutes, allows five guesses and works
// once, and refuses to send another within a minute.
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

const maxAttempts = 5

var (
	errTooSoon = errors.New("wait a minute before asking again")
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
}

func newCaptchas(env program.Env) (captchas, error) {
	codes, errCodes := aside.NewStore(env.Backend, aside.StoreOptions[string, challenge]{Name: "code", Namespace: env.Namespace, TTL: ttl.Captcha()})
	cooldowns, err := aside.NewStore(env.Backend, aside.StoreOptions[string, bool]{Name: "cooldown", Namespace: env.Namespace, TTL: ttl.For(time.Minute)})
	return captchas{codes, cooldowns}, errors.Join(errCodes, err)
}

func (c captchas) issue(ctx context.Context, recipient string) (code string, err error) {
	if err := c.cooldowns.Add(ctx, recipient, true); errors.Is(err, aside.ErrExists) {
		return "", errTooSoon
	} else if err != nil {
		return "", err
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
