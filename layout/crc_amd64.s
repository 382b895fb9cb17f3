#include "textflag.h"

// Sixteen bytes from n on shuffle a block's first n bytes to its end, after zeros.
DATA toEnd<>+0(SB)/8, $0x8080808080808080
DATA toEnd<>+8(SB)/8, $0x8080808080808080
DATA toEnd<>+16(SB)/8, $0x0706050403020100
DATA toEnd<>+24(SB)/8, $0x0f0e0d0c0b0a0908
GLOBL toEnd<>(SB), RODATA|NOPTR, $32

// Sixteen bytes from n on say what to invert in the block that starts at the input's byte n.
DATA invert<>+0(SB)/8, $0xffffffff
GLOBL invert<>(SB), RODATA|NOPTR, $32

// ADD_BLOCK adds the block in X1, times the factors at offset(DX), to X0.
#define ADD_BLOCK(offset) \
	VPCLMULQDQ $0x00, offset(DX), X1, X2 \
	VPCLMULQDQ $0x11, offset(DX), X1, X1 \
	VPXOR      X2, X1, X1                \
	VPXOR      X1, X0, X0

// func crcFold(b []byte, factors *[2]uint64) (high uint64, low uint32)
TEXT ·crcFold(SB), NOSPLIT, $0-44
	MOVQ b_base+0(FP), SI
	MOVQ b_len+8(FP), CX
	MOVQ factors+24(FP), DX
	LEAQ (SI)(CX*1), DI // the end
	ANDQ $15, CX        // the bytes in the padded block
	LEAQ invert<>(SB), AX
	LEAQ toEnd<>(SB), BX
	VPXOR X0, X0, X0

	VMOVDQU (SI), X1
	VPXOR   (AX), X1, X1
	VPSHUFB (BX)(CX*1), X1, X1
	ADD_BLOCK(0)

	ADDQ    CX, SI
	VMOVDQU (SI), X1
	VPXOR   (AX)(CX*1), X1, X1
	ADD_BLOCK(16)
	ADDQ    $16, SI
	ADDQ    $32, DX
	SUBQ    $32, DI
	JMP     more

pair:
	VMOVDQU    (SI), Y1
	VPCLMULQDQ $0x00, (DX), Y1, Y2
	VPCLMULQDQ $0x11, (DX), Y1, Y1
	VPXOR      Y2, Y1, Y1
	VPXOR      Y1, Y0, Y0
	ADDQ       $32, SI
	ADDQ       $32, DX

more:
	CMPQ SI, DI
	JBE  pair

	VEXTRACTI128 $1, Y0, X1
	VPXOR        X1, X0, X0
	ADDQ         $32, DI
	CMPQ         SI, DI
	JE           done
	VMOVDQU      (SI), X1
	ADD_BLOCK(0)

done:
	VMOVQ   X0, high+32(FP)
	VPEXTRD $2, X0, AX
	MOVL    AX, low+40(FP)
	VZEROUPPER
	RET

// func extendedFeatures() uint32
TEXT ·extendedFeatures(SB), NOSPLIT, $0-4
	MOVL $7, AX
	XORL CX, CX
	CPUID
	MOVL CX, ret+0(FP)
	RET
