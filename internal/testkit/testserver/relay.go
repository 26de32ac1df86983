package testserver

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Relay stands between clients and one server, and injects faults.
type Relay struct {
	Addr        string
	Connections atomic.Int64 // accepted so far
	Requests    atomic.Int64 // packets from clients so far

	t      T
	server string
	pumps  sync.WaitGroup

	mu       sync.Mutex
	thawed   *sync.Cond
	listener net.Listener // nil while it refuses
	open     map[net.Conn]bool
	hanging  bool
	delay    time.Duration
	lose     []byte
}

// NewRelay returns a relay to addr that lets everything pass.
func NewRelay(t T, addr string) *Relay {
	r := &Relay{Addr: loopback(reservePort(t)), t: t, server: addr, open: map[net.Conn]bool{}}
	r.thawed = sync.NewCond(&r.mu)
	r.Heal()
	t.Cleanup(func() {
		r.Refuse()
		r.pumps.Wait()
	})
	return r
}

func (r *Relay) change(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
	r.thawed.Broadcast()
}

// Heal ends all faults. What a hang held back is then delivered, late.
func (r *Relay) Heal() {
	r.change(func() {
		r.hanging, r.delay, r.lose = false, 0, nil
		if r.listener == nil {
			listener, err := net.Listen("tcp", r.Addr)
			must(r.t, err)
			r.listener = listener
			r.pumps.Go(func() { r.accept(listener) })
		}
	})
}

// Refuse cuts all connections and refuses new ones.
func (r *Relay) Refuse() {
	r.change(func() {
		if r.listener != nil {
			_ = r.listener.Close()
		}
		for conn := range r.open {
			_ = conn.Close()
		}
		r.listener, r.hanging = nil, false
	})
}

// Hang accepts connections and holds back all traffic.
func (r *Relay) Hang() { r.change(func() { r.hanging = true }) }

// Delay holds back each reply for d.
func (r *Relay) Delay(d time.Duration) { r.change(func() { r.delay = d }) }

// LoseReply lets the next request that holds text reach the server, and cuts its
// connection in place of the reply.
func (r *Relay) LoseReply(text string) { r.change(func() { r.lose = []byte(text) }) }

func (r *Relay) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		r.Connections.Add(1)
		server, err := net.Dial("tcp", r.server)
		if err != nil {
			_ = client.Close()
			continue
		}
		r.change(func() {
			if r.open[client], r.open[server] = true, true; r.listener != listener {
				_, _ = client.Close(), server.Close()
			}
		})
		var l link
		r.pumps.Go(func() { r.pump(client, server, func(data []byte) packet { return r.request(data, &l) }) })
		r.pumps.Go(func() { r.pump(server, client, func(data []byte) packet { return r.reply(data, &l) }) })
	}
}

// A link is what the relay remembers of one connection.
type link struct {
	doomed atomic.Bool
}

// A packet with no data cuts the connection.
type packet struct {
	data []byte
	due  time.Time
}

// pump reads ahead of what it delivers, so that a delay holds back each packet and
// does not queue them behind each other.
func (r *Relay) pump(from, to net.Conn, filter func([]byte) packet) {
	packets := make(chan packet, 256)
	defer close(packets)
	r.pumps.Go(func() { r.deliver(packets, to) })
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		packets <- filter(bytes.Clone(buffer[:n]))
	}
}

func (r *Relay) deliver(packets <-chan packet, to net.Conn) {
	for p := range packets {
		time.Sleep(time.Until(p.due))
		r.mu.Lock()
		for r.hanging {
			r.thawed.Wait()
		}
		r.mu.Unlock()
		if _, err := to.Write(p.data); err != nil || p.data == nil {
			_ = to.Close()
		}
	}
	r.change(func() {
		_ = to.Close()
		delete(r.open, to)
	})
}

func (r *Relay) request(data []byte, l *link) packet {
	r.Requests.Add(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lose != nil && bytes.Contains(data, r.lose) {
		r.lose = nil
		l.doomed.Store(true)
	}
	return packet{data: data}
}

func (r *Relay) reply(data []byte, l *link) packet {
	if l.doomed.Load() {
		return packet{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return packet{data, time.Now().Add(r.delay)}
}
