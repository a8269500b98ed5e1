package auth

import (
	"bytes"
	"crypto/sha512"
	"crypto/subtle"
	"encoding"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
)

// maxIterations keeps one login to about a second.
const maxIterations = 1_000_000

// passwords is a password file.
type passwords struct {
	byUser map[string]*verifier
	all    []*verifier
}

func loadPasswords(path string) (*passwords, error) {
	p := &passwords{byUser: make(map[string]*verifier)}
	return p, readLines("password file", path, func(line string) error {
		user, hash, found := strings.Cut(line, ":")
		user = strings.Trim(user, blanks)
		if !found || user == "" || hasControl(user) {
			return errors.New("want USER:HASH, as mosquitto_passwd writes it")
		}
		v, err := parseVerifier(strings.Trim(hash, blanks))
		if err != nil {
			return err
		}
		if p.byUser[user] != nil {
			return fmt.Errorf("user %q is listed twice", user)
		}
		p.byUser[user], p.all = v, append(p.all, v)
		return nil
	})
}

var decoySeed = maphash.MakeSeed()

// check returns the user's verifier if the password is right, or else nil. An
// unknown name is checked against some user's hash, always the same one, so
// that it takes as long as a known name even in a file of mixed costs.
func (p *passwords) check(user string, password []byte, k key) *verifier {
	if len(p.all) == 0 {
		return nil
	}
	v, known := p.all[maphash.String(decoySeed, user)%uint64(len(p.all))], false
	if own := p.byUser[user]; own != nil {
		v, known = own, true
	}
	var right bool
	if v.iterations == 0 {
		sum := sha512.Sum512(slices.Concat(password, []byte(v.salt)))
		right = v.is(sum)
	} else {
		right = v.is(k.derive(v.salt, v.iterations))
	}
	if !right || !known {
		return nil
	}
	return v
}

// A verifier is one user's hash.
type verifier struct {
	iterations int // of PBKDF2-HMAC-SHA512; 0 for SHA-512 of password and salt
	salt       string
	sum        [sha512.Size]byte
}

func parseVerifier(hash string) (*verifier, error) {
	v, fields := new(verifier), strings.Split(hash, "$")
	switch {
	case strings.HasPrefix(hash, "$7$") && len(fields) == 5:
		var err error
		v.iterations, err = strconv.Atoi(fields[2])
		if err != nil || v.iterations < 1 || v.iterations > maxIterations {
			return nil, fmt.Errorf("the hash's iteration count is not a number from 1 to %d", maxIterations)
		}
	case strings.HasPrefix(hash, "$6$") && len(fields) == 4:
	case strings.HasPrefix(hash, "$"):
		return nil, errors.New("not a whole $7$ or $6$ hash: set this password again with mosquitto_passwd -H sha512-pbkdf2")
	default:
		return nil, errors.New("the password is not hashed: set it with mosquitto_passwd")
	}
	salt, saltErr := base64.StdEncoding.DecodeString(fields[len(fields)-2])
	sum, sumErr := base64.StdEncoding.DecodeString(fields[len(fields)-1])
	if saltErr != nil || sumErr != nil || len(salt) == 0 || len(sum) != sha512.Size {
		return nil, errors.New("the hash is damaged, or not Mosquitto's: set this password again with mosquitto_passwd")
	}
	v.salt, v.sum = string(salt), [sha512.Size]byte(sum)
	return v, nil
}

func (v *verifier) is(sum [sha512.Size]byte) bool {
	return subtle.ConstantTimeCompare(v.sum[:], sum[:]) == 1
}

// A key is a password as HMAC-SHA512 holds it: two hash states, from which the
// password cannot be read back (RFC 2104, section 4). It is all that PBKDF2
// needs, so a connection that keeps its key can be checked against a new salt.
// crypto/pbkdf2 would need the password itself.
type key struct{ inner, outer [sha512.Size]byte }

// A savedHash is SHA-512 after one block, as crypto/sha512 marshals it. Only its
// state depends on that block, so a key keeps no more.
type savedHash []byte

func saveAfter(block []byte) savedHash {
	h := sha512.New()
	h.Write(block)
	saved, _ := h.(encoding.BinaryMarshaler).MarshalBinary() // cannot fail
	return saved
}

func (s savedHash) state() *[sha512.Size]byte {
	const header = 4 // which names the algorithm
	return (*[sha512.Size]byte)(s[header:])
}

var blankHash = saveAfter(make([]byte, sha512.BlockSize))

func newKey(password []byte) key {
	if len(password) > sha512.BlockSize {
		sum := sha512.Sum512(password)
		password = sum[:]
	}
	state := func(pad byte) [sha512.Size]byte {
		block := bytes.Repeat([]byte{pad}, sha512.BlockSize)
		subtle.XORBytes(block, block, password)
		return *saveAfter(block).state()
	}
	return key{state(0x36), state(0x5c)}
}

// derive returns the first block of PBKDF2 (RFC 8018, section 5.2).
func (k key) derive(salt string, iterations int) (sum [sha512.Size]byte) {
	h, saved := sha512.New(), slices.Clone(blankHash)
	restorer := h.(encoding.BinaryUnmarshaler)
	u := append([]byte(salt), 0, 0, 0, 1)
	for range iterations {
		for _, state := range [...]*[sha512.Size]byte{&k.inner, &k.outer} {
			*saved.state() = *state
			_ = restorer.UnmarshalBinary(saved) // its own format
			h.Write(u)
			u = h.Sum(u[:0])
		}
		subtle.XORBytes(sum[:], sum[:], u)
	}
	return sum
}
