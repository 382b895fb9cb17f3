#include "textflag.h"

// Each constant is 32 equal bytes, or a table of 16 twice over.
#define TABLE(name, low, high) \
	DATA name<>+0(SB)/8, $low; \
	DATA name<>+8(SB)/8, $high; \
	DATA name<>+16(SB)/8, $low; \
	DATA name<>+24(SB)/8, $high; \
	GLOBL name<>(SB), RODATA|NOPTR, $32
#define FILL(name, bytes) TABLE(name, bytes, bytes)

FILL(quote, 0x2222222222222222)
FILL(backslash, 0x5c5c5c5c5c5c5c5c)
FILL(delete, 0x7f7f7f7f7f7f7f7f)
FILL(space, 0x2020202020202020)
FILL(lastControl, 0x1f1f1f1f1f1f1f1f)
FILL(toIndex, 0x7070707070707070)
FILL(three, 0x0303030303030303)
FILL(five, 0x0505050505050505)
FILL(x02, 0x0202020202020202)
FILL(x04, 0x0404040404040404)
FILL(x0D, 0x0d0d0d0d0d0d0d0d)
FILL(x8F, 0x8f8f8f8f8f8f8f8f)
FILL(x9F, 0x9f9f9f9f9f9f9f9f)
FILL(xBF, 0xbfbfbfbfbfbfbfbf)
FILL(xC1, 0xc1c1c1c1c1c1c1c1)
FILL(xDF, 0xdfdfdfdfdfdfdfdf)
FILL(xE0, 0xe0e0e0e0e0e0e0e0)
FILL(xEF, 0xefefefefefefefef)
FILL(xF0, 0xf0f0f0f0f0f0f0f0)
FILL(xF4, 0xf4f4f4f4f4f4f4f4)

// A control character grows by 5 in JSON and by 3 in a row. These say how much less the first 16 do.
TABLE(shortInJSON, 0, 0x0000040400040404)
TABLE(shortInRow, 0, 0x0000000000020200)

// Read at an offset n, this selects the last n bytes of 32.
DATA lastBytes<>+32(SB)/8, $-1
DATA lastBytes<>+40(SB)/8, $-1
DATA lastBytes<>+48(SB)/8, $-1
DATA lastBytes<>+56(SB)/8, $-1
GLOBL lastBytes<>(SB), RODATA|NOPTR, $64

// func sumEscapes(text []byte) (json, row int, ascii bool)
TEXT ·sumEscapes(SB), NOSPLIT, $0-41
	MOVQ    text_base+0(FP), SI
	MOVQ    text_len+8(FP), CX
	LEAQ    lastBytes<>(SB), DX
	VMOVDQU space<>(SB), Y14
	VPXOR   Y10, Y10, Y10 // the sums for JSON
	VPXOR   Y11, Y11, Y11 // those for a row
	VPXOR   Y12, Y12, Y12 // the top bits
	VPXOR   Y13, Y13, Y13 // zero
	CMPQ    CX, $32
	JAE     whole

	// The last 16 bytes and then the first 16, with spaces in place of those that are in both.
	VMOVDQU     -16(SI)(CX*1), X0
	VINSERTI128 $1, (SI), Y0, Y0
	JMP         mask

whole:
	VMOVDQU (SI), Y0
	ADDQ    $32, SI
	SUBQ    $32, CX

count:
	VPCMPEQB quote<>(SB), Y0, Y1
	VPCMPEQB backslash<>(SB), Y0, Y2
	VPCMPEQB delete<>(SB), Y0, Y3
	VPMINUB  lastControl<>(SB), Y0, Y4
	VPCMPEQB Y0, Y4, Y4 // controls
	VPOR     Y0, Y12, Y12
	VPOR     Y1, Y2, Y1
	VPOR     Y3, Y4, Y3
	VPOR     Y1, Y3, Y5
	VPTEST   Y5, Y5
	JZ       next

	VPADDUSB toIndex<>(SB), Y0, Y5 // from 16 on, the top bit is set and a lookup gives 0

	VPAND   five<>(SB), Y4, Y6
	VMOVDQU shortInJSON<>(SB), Y7
	VPSHUFB Y5, Y7, Y7
	VPSUBB  Y7, Y6, Y6
	VPSUBB  Y1, Y6, Y6 // a match is -1
	VPSADBW Y13, Y6, Y6
	VPADDQ  Y6, Y10, Y10

	VPAND   three<>(SB), Y3, Y6
	VMOVDQU shortInRow<>(SB), Y7
	VPSHUFB Y5, Y7, Y7
	VPSUBB  Y7, Y6, Y6
	VPSUBB  Y2, Y6, Y6
	VPSADBW Y13, Y6, Y6
	VPADDQ  Y6, Y11, Y11

next:
	CMPQ  CX, $32
	JAE   whole
	TESTQ CX, CX
	JZ    done

	// The last 32 bytes, with spaces in place of those that have been counted.
	VMOVDQU -32(SI)(CX*1), Y0

mask:
	VMOVDQU   (DX)(CX*1), Y1
	VPBLENDVB Y1, Y0, Y14, Y0
	XORQ      CX, CX
	JMP       count

done:
	VPUNPCKLQDQ  Y11, Y10, Y0
	VPUNPCKHQDQ  Y11, Y10, Y1
	VPADDQ       Y0, Y1, Y0
	VEXTRACTI128 $1, Y0, X1
	VPADDQ       X0, X1, X0
	VMOVQ        X0, AX
	VPEXTRQ      $1, X0, BX
	VPMOVMSKB    Y12, DX
	VZEROUPPER
	MOVQ         AX, json+24(FP)
	MOVQ         BX, row+32(FP)
	TESTL        DX, DX
	SETEQ        ascii+40(FP)
	RET

// func countInvalid(text []byte) int
TEXT ·countInvalid(SB), NOSPLIT, $0-32
	MOVQ     text_base+0(FP), SI
	MOVQ     text_len+8(FP), CX
	LEAQ     lastBytes<>(SB), DX
	VPXOR    Y10, Y10, Y10 // the lengths of the valid characters
	VPXOR    Y13, Y13, Y13
	XORQ     AX, AX        // the bytes past ASCII

	// Y11 selects the places that are judged. The last three wait for the next vector, as a character there may not fit.
	VPCMPEQB Y11, Y11, Y11
	VPXOR    3(DX), Y11, Y11

loop:
	CMPQ    CX, $32
	JA      load
	LEAQ    -32(SI)(CX*1), SI
	VMOVDQU (DX)(CX*1), Y11
	MOVQ    $29, CX

load:
	VMOVDQU    (SI), Y0
	VPERM2I128 $0x81, Y0, Y0, Y4 // the upper half, and zeros
	VPALIGNR   $1, Y0, Y4, Y1
	VPALIGNR   $2, Y0, Y4, Y2
	VPALIGNR   $3, Y0, Y4, Y3
	VPAND      Y11, Y0, Y0
	VPMOVMSKB  Y0, BX
	POPCNTL    BX, BX
	ADDQ       BX, AX

	// The comparisons are signed, so ASCII is above all the other bytes.
	// Y4 gathers the faults. First, a byte that has to continue the character and does not.
	VPCMPGTB xDF<>(SB), Y0, Y8 // it has a third byte
	VPCMPGTB xEF<>(SB), Y0, Y9 // and a fourth
	VPCMPGTB xBF<>(SB), Y1, Y4
	VPCMPGTB xBF<>(SB), Y2, Y2
	VPCMPGTB xBF<>(SB), Y3, Y3
	VPAND    Y8, Y2, Y2
	VPAND    Y9, Y3, Y3
	VPOR     Y2, Y3, Y2
	VPOR     Y2, Y4, Y4

	// E0 needs a second byte above 9F, and ED one that is not.
	VPCMPGTB x9F<>(SB), Y1, Y5
	VPAND    x0D<>(SB), Y5, Y5
	VPXOR    xE0<>(SB), Y5, Y5
	VPCMPEQB Y0, Y5, Y5

	// F0 needs one above 8F, and F4 one that is not.
	VPCMPGTB x8F<>(SB), Y1, Y6
	VPAND    x04<>(SB), Y6, Y6
	VPXOR    xF0<>(SB), Y6, Y6
	VPCMPEQB Y0, Y6, Y6

	// A first byte lies between C2 and F4.
	VPCMPGTB xF4<>(SB), Y0, Y7
	VPOR     Y5, Y6, Y5
	VPOR     Y7, Y4, Y4
	VPOR     Y5, Y4, Y4
	VPCMPGTB xC1<>(SB), Y0, Y7
	VPANDN   Y7, Y4, Y7

	VMOVDQU x02<>(SB), Y5
	VPSUBB  Y8, Y5, Y5
	VPSUBB  Y9, Y5, Y5
	VPAND   Y7, Y5, Y5
	VPSADBW Y13, Y5, Y5
	VPADDQ  Y5, Y10, Y10

	ADDQ $29, SI
	SUBQ $29, CX
	JNZ  loop

	VEXTRACTI128 $1, Y10, X0
	VPADDQ       X0, X10, X0
	VMOVQ        X0, DX
	SUBQ         DX, AX
	VPEXTRQ      $1, X0, DX
	SUBQ         DX, AX
	VZEROUPPER
	MOVQ         AX, ret+24(FP)
	RET
