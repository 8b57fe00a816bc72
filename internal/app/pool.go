package app

import "sync"

// pool shares one value for each key among the configurations of a process.
type pool[K comparable, V any] struct {
	mu     sync.Mutex
	shared map[K]*shared[V]
}

type shared[V any] struct {
	value V
	end   func() error
	users int
}

// acquire returns the key's value, opened if nobody has it. The last release ends it, before it can be opened again.
func (p *pool[K, V]) acquire(key K, open func() (value V, end func() error, err error)) (value V, release func() error, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	entry := p.shared[key]
	if entry == nil {
		entry = &shared[V]{}
		if entry.value, entry.end, err = open(); err != nil {
			return value, nil, err
		}
		if p.shared == nil {
			p.shared = map[K]*shared[V]{}
		}
		p.shared[key] = entry
	}
	entry.users++
	return entry.value, sync.OnceValue(func() error { return p.release(key, entry) }), nil
}

func (p *pool[K, V]) release(key K, entry *shared[V]) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if entry.users--; entry.users > 0 {
		return nil
	}
	delete(p.shared, key)
	return entry.end()
}
