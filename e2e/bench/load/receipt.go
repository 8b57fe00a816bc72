package load

import "bytes"

// ReceiptBytes is the size of a receipt unless a request asks for another.
const ReceiptBytes = 500

const (
	receiptStart  = `{"id":"`
	receiptMiddle = `","status":"succeeded","note":"`
	receiptEnd    = `"}`
)

// A Receipt is the upstream's response body: JSON of a given size that contains the request's key.
type Receipt struct{ afterKey []byte }

// NewReceipt returns the receipt of size bytes.
func NewReceipt(size int) Receipt {
	note := bytes.Repeat([]byte("x"), max(size-len(receiptStart+receiptMiddle+receiptEnd)-KeyLength, 0))
	return Receipt{append(append([]byte(receiptMiddle), note...), receiptEnd...)}
}

// Append adds the receipt for key to dst.
func (r Receipt) Append(dst, key []byte) []byte {
	return append(append(append(dst, receiptStart...), key...), r.afterKey...)
}

// Matches reports whether body is, byte for byte, the receipt for key.
func (r Receipt) Matches(key, body []byte) bool {
	body, started := bytes.CutPrefix(body, []byte(receiptStart))
	body, keyed := bytes.CutPrefix(body, key)
	return started && keyed && bytes.Equal(body, r.afterKey)
}
