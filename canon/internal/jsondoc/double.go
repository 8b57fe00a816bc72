package jsondoc

import (
	"math"
	"math/big"
	"strconv"
)

const (
	// doubleDigits is how many significant digits always survive rounding to a normal double.
	doubleDigits = 15
	// Between these values of decimal.point, every number is in the range of normal doubles.
	minNormalPoint, maxNormalPoint = -306, 308
	// Beyond these, every number rounds to zero or overflows.
	minDoublePoint, maxDoublePoint = -324, 309
	// Beyond this many digits, only the presence of further non-zero digits affects rounding.
	maxRoundingDigits = 800
)

// appendRounded appends the nearest double. A number that overflows stays exact, so that no map rejects a body.
func (d *decimal) appendRounded(dst []byte) []byte {
	normal := d.point >= minNormalPoint && d.point <= maxNormalPoint
	var rounded float64
	switch {
	case d.digits() == 0 || normal && d.digits() <= doubleDigits || d.point > maxDoublePoint:
		return d.appendTo(dst)
	case d.point < minDoublePoint:
	case normal && d.digits() <= 19, d.point >= minPoint && d.point <= maxPoint && d.digits() <= 25:
		var text [32]byte
		rounded, _ = strconv.ParseFloat(string(d.appendTo(text[:0])), 64)
	default:
		rounded = d.roundWithBigInt()
	}
	if math.IsInf(rounded, 0) {
		return d.appendTo(dst)
	}
	var text [32]byte
	shortest := parseDecimal(strconv.AppendFloat(text[:0], rounded, 'e', -1, 64))
	return shortest.appendTo(dst)
}

// roundWithBigInt rounds d to a double. On subnormal numbers and long near-ties, strconv is ten times slower,
// which would cost seconds for a large body.
func (d *decimal) roundWithBigInt() float64 {
	digits := d.appendDigits(nil, d.digits())
	if len(digits) > maxRoundingDigits {
		digits = append(digits[:maxRoundingDigits], '1')
	}
	var value, power, remainder big.Int
	value.SetString(string(digits), 10)
	exponent, shift := int(d.point)-len(digits), 0
	if power.Exp(big.NewInt(5), big.NewInt(int64(max(exponent, -exponent))), nil); exponent >= 0 {
		value.Mul(&value, &power)
	} else {
		// The quotient has more bits than a double, and its lowest bit is a sticky bit for the remainder.
		shift = power.BitLen() + 64
		if value.QuoRem(value.Lsh(&value, uint(shift)), &power, &remainder); remainder.Sign() != 0 {
			value.SetBit(&value, 0, 1)
		}
	}
	if d.negative {
		value.Neg(&value)
	}
	var exact big.Float
	rounded, _ := exact.SetMantExp(exact.SetInt(&value), exponent-shift).Float64()
	return rounded
}
