package budget

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

func TestBufferReservesWhatHasArrived(t *testing.T) {
	content := make([]byte, 4*maxHeapBuffer+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	for seed := range uint64(200) {
		random, p := rand.New(rand.NewPCG(seed, 0)), newPool(1<<30)
		size := len(content) >> random.IntN(8)
		declaredSize, maxSize := []int{-1, size, size / 2}[random.IntN(3)], size+random.IntN(2)*random.IntN(size)
		var b Buffer
		r := p.newReservation(1)
		for offset := 0; offset < size; {
			end := min(offset+random.IntN(size/4), size)
			testutil.Must(t, b.Append(content[offset:end], declaredSize, maxSize, r))
			if offset = end; r.Size() < end || r.Size() > max(2*end, end+mappedStep) || !b.mapped && cap(b.data) != r.Size() {
				t.Fatalf("seed %d: %d bytes in a capacity of %d reserve %d", seed, end, cap(b.data), r.Size())
			}
		}
		if !bytes.Equal(b.Bytes(), content[:size]) || b.mapped != (size > maxHeapBuffer) || b.mapped && cap(b.data) != maxSize {
			t.Fatalf("seed %d: the content of %d bytes differs, or mapped is %t with capacity %d", seed, size, b.mapped, cap(b.data))
		}
		b.Release(r)
		if b.Release(r); p.Used() != 0 || b.Bytes() != nil {
			t.Fatalf("seed %d: %d bytes are reserved after Release", seed, p.Used())
		}
	}
}

func TestRejectedAppendKeepsContent(t *testing.T) {
	var b Buffer
	r := newPool(maxHeapBuffer).newReservation(1)
	testutil.Must(t, b.Append([]byte("kept"), -1, 1<<20, r))
	if err := b.Append(make([]byte, 2*maxHeapBuffer), -1, 1<<20, r); err == nil || string(b.Bytes()) != "kept" || r.Size() != 4 {
		t.Errorf("Append returned %v, and left %d bytes with %d reserved", err, len(b.Bytes()), r.Size())
	}
}
