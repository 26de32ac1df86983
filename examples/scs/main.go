// Scs is a gin login whose sessions alexedwards/scs keeps in the backend.
package main

import (
	"context"
	"errors"
	"flag"
	"net/http"
	"time"

	"github.com/alexedwards/scs/v2"
	"github.com/gin-gonic/gin"

	"github.com/bestby-go/bestby/aside/asidescs"
	"github.com/bestby-go/bestby/examples/internal/program"
)

func main() {
	addr := flag.String("serve", "localhost:8080", "serve on `host:port`")
	program.Main(func(ctx context.Context, env program.Env) error {
		store, err := asidescs.New(env.Backend, asidescs.Options{Name: "session", Namespace: env.Namespace})
		if err != nil {
			return err
		}
		sessions := newSessions(store)
		err = env.Serve(ctx, *addr, sessions.LoadAndSave(newRouter(sessions)))
		return errors.Join(err, store.Close(ctx))
	})
}

func newSessions(store *asidescs.Store) *scs.SessionManager {
	sessions := scs.New()
	sessions.Store = store
	sessions.IdleTimeout, sessions.Lifetime = 30*time.Minute, 12*time.Hour
	sessions.Cookie.Secure = true // scs leaves it off
	sessions.ErrorFunc = asidescs.ErrorFunc
	return sessions
}

// newRouter's handlers give scs the request's context, since gin reuses its own.
func newRouter(sessions *scs.SessionManager) *gin.Engine {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.POST("/login", func(c *gin.Context) { // a real login checks a password first
		if err := sessions.RenewToken(c.Request.Context()); err != nil {
			asidescs.ErrorFunc(c.Writer, c.Request, err)
			return
		}
		sessions.Put(c.Request.Context(), "user", c.Query("user"))
	})
	router.POST("/logout", func(c *gin.Context) {
		if err := sessions.Destroy(c.Request.Context()); err != nil {
			asidescs.ErrorFunc(c.Writer, c.Request, err)
		}
	})
	router.GET("/me", func(c *gin.Context) {
		user := sessions.GetString(c.Request.Context(), "user")
		if user == "" {
			c.String(http.StatusUnauthorized, "log in")
			return
		}
		c.String(http.StatusOK, "%s", user)
	})
	return router
}
