package rootfs

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"slices"
)

// The parts of ext4's layout, as tar2ext4 chooses it, that repair needs.
const (
	blockSize      = 4096
	inodeSize      = 256
	descriptorSize = 32 // of a group; they start in the second block

	inodeCountAt     = 1024 + 0  // s_inodes_count, in the first block
	inodesPerGroupAt = 1024 + 40 // s_inodes_per_group
	inodeBitmapAt    = 4         // bg_inode_bitmap_lo, in a descriptor
	inodeTableAt     = 8         // bg_inode_table_lo
	xattrBlockAt     = 104       // i_file_acl_lo, in an inode

	xattrHeaderSize = 32
	xattrEntrySize  = 16 // before its name; it starts with the name's length and namespace
)

func field(b []byte, at int) int64 { return int64(binary.LittleEndian.Uint32(b[at:])) }

// repair fixes two flaws in what tar2ext4 writes.
func repair(disk *os.File) error {
	super := make([]byte, blockSize)
	if _, err := disk.ReadAt(super, 0); err != nil {
		return err
	}
	inodes := field(super, inodesPerGroupAt)
	descriptors := make([]byte, field(super, inodeCountAt)/inodes*descriptorSize)
	if _, err := disk.ReadAt(descriptors, blockSize); err != nil {
		return err
	}
	// e2fsck wants the bits past a group's last inode set.
	padding := bytes.Repeat([]byte{0xff}, int(blockSize-inodes/8))
	for group := range slices.Chunk(descriptors, descriptorSize) {
		if _, err := disk.WriteAt(padding, field(group, inodeBitmapAt)*blockSize+inodes/8); err != nil {
			return err
		}
		if err := sortXattrBlocks(disk, field(group, inodeTableAt)*blockSize, inodes); err != nil {
			return err
		}
	}
	return nil
}

// sortXattrBlocks orders the attributes that overflow the inodes of one table.
// The kernel ends its search at the first entry that sorts later, so it would
// otherwise list attributes that it then cannot read.
func sortXattrBlocks(disk *os.File, tableOffset, inodes int64) error {
	table := bufio.NewReader(io.NewSectionReader(disk, tableOffset, inodes*inodeSize))
	inode, block := make([]byte, inodeSize), make([]byte, blockSize)
	for range inodes {
		if _, err := io.ReadFull(table, inode); err != nil {
			return err
		}
		offset := field(inode, xattrBlockAt) * blockSize
		if offset == 0 {
			continue
		}
		if _, err := disk.ReadAt(block, offset); err != nil {
			return err
		}
		sortXattrEntries(block[xattrHeaderSize:])
		if _, err := disk.WriteAt(block, offset); err != nil {
			return err
		}
	}
	return nil
}

// sortXattrEntries orders entries by namespace, name length and name. They
// point at their values, which need not move.
func sortXattrEntries(list []byte) {
	var entries [][]byte
	for rest := list; binary.LittleEndian.Uint32(rest) != 0; {
		size := xattrEntrySize + (int(rest[0])+3)&^3
		entries, rest = append(entries, rest[:size]), rest[size:]
	}
	slices.SortFunc(entries, func(a, b []byte) int {
		return cmp.Or(cmp.Compare(a[1], b[1]), cmp.Compare(a[0], b[0]), bytes.Compare(a[xattrEntrySize:], b[xattrEntrySize:]))
	})
	copy(list, slices.Concat(entries...))
}
