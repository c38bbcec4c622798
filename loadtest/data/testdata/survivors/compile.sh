# A build of one file for each step, which spends nearly all its time in the compiler.
. ./steps.sh
compile() {
	cat >"unit$1.c" <<END
#include <stdio.h>
#include <stdlib.h>
extern long sum;
static const int table[] = {[0 ... 200000] = $2};
__attribute__((constructor)) static void add(void) { sum += table[rand() % 200000]; }
END
	gcc -O1 -c "unit$1.c"
}
steps compile
echo 'int printf(const char *, ...); long sum; int main(void) { printf("%ld", sum); }' >main.c
gcc -o program main.c unit*.o
ask "answer?n=$n&sum=$(./program)"
