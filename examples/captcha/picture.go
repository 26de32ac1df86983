package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/dchest/captcha"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/examples/internal/program"
	"github.com/bestby-go/bestby/ttl"
)

// storeTimeout bounds each call, since the library passes no context.
const storeTimeout = 2 * time.Second

// pictureStore keeps the answers to the pictures that dchest/captcha draws.
type pictureStore struct{ answers *aside.Store[string, []byte] }

var _ captcha.Store = pictureStore{}

func newPictureStore(env program.Env) (pictureStore, error) {
	answers, err := aside.NewStore(env.Backend, aside.StoreOptions[string, []byte]{Name: "picture", Namespace: env.Namespace, TTL: ttl.Captcha()})
	return pictureStore{answers: answers}, err
}

func (s pictureStore) Set(id string, digits []byte) {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	if err := s.answers.Set(ctx, id, digits); err != nil {
		slog.Error("saving a captcha", "error", err)
	}
}

func (s pictureStore) Get(id string, consume bool) []byte {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	read := s.answers.Get
	if consume {
		read = s.answers.Take // only one caller gets it
	}
	digits, err := read(ctx, id)
	if err != nil {
		if !errors.Is(err, aside.ErrNotFound) {
			slog.Error("reading a captcha", "error", err)
		}
		return nil // the library refuses the answer
	}
	return digits
}
