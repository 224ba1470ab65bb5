// How the second launch of attention shares out its work, with or without tensor cores.
#pragma once

#include "params.cuh"

// A Piece is the tokens of one sequence in one segment, counted among those that this rank holds.
struct Piece {
  u32 sequence, first, last;  // first is a multiple of tileTokens
};

// A Team is the warps that serve some query heads of one KV head, over one segment.
// Neighbouring teams read the same tokens.
struct Team {
  u32 segment, kvHead, firstHead, heads;

  INLINE Team(const Attention& p, u32 warps) {
    const u32 number = (blockIdx.x * blockDim.x + threadIdx.x) / (32 * warps);
    const u32 group = p.heads / p.pages.kvHeads, teams = divideUp(group, p.teamHeads), skipped = number % teams * p.teamHeads;
    segment = number / teams / p.pages.kvHeads;
    kvHead = number / teams % p.pages.kvHeads;
    firstHead = kvHead * group + skipped;
    heads = min(group - skipped, p.teamHeads);
  }

  // A team beyond the last segment, which only fills up a block, has no pieces.
  template <class Attend>
  INLINE void eachPiece(const Attention& p, Attend attend) const {
    const u64 tiles = p.segmentTiles(), end = min((segment + 1) * tiles, p.startOf(p.pages.batch));
    u32 sequence = 0;
    for (u64 tile = segment * tiles; tile < end; sequence++) {
      if (p.startOf(sequence + 1) <= tile) sequence = find(p, sequence + 1, tile);
      const u64 start = p.startOf(sequence), stop = min(p.startOf(sequence + 1), end);
      const u32 held = p.pages.held(load<int>(p.noteAt(sequence)));
      attend(Piece{sequence, u32(tile - start) * tileTokens, min(u32(stop - start) * tileTokens, held) - 1});
      tile = stop;
    }
  }

  // find returns the sequence that has a tile, given one that does not start after it.
  static INLINE u32 find(const Attention& p, u32 low, u64 tile) {
    for (u32 high = p.pages.batch; high - low > 1;) {
      const u32 middle = (low + high) / 2;
      if (p.startOf(middle) <= tile) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

// A Walker finds a piece's tokens, in two steps so that the table can be read ahead. Every offset that it
// gives is in the cache: a token past the piece is its last one again, and a bad page is page 0.
struct Walker {
  struct Place {
    u32 entry, within, page;
  };

  const Attention& p;
  const Piece piece;
  const u64 row = p.pages.entryAt(piece.sequence, 0);
  u32 firstBad = noEntry;

  INLINE Place lookUp(u32 token) const {
    token = min(token, piece.last);
    const u32 entry = p.pages.pageOf(token);
    return {entry, token - entry * p.pages.pageTokens, loadEarly(row + 4 * u64(entry))};
  }

  INLINE u64 offsetOf(Place place) {
    const bool good = place.page < p.pages.count;
    firstBad = min(firstBad, good ? noEntry : place.entry);
    return (good ? place.page : 0) * p.pages.pageBytes + place.within * p.pages.tokenBytes;
  }

  INLINE void report() const {
    if (firstBad != noEntry) lowerTo(p.noteAt(piece.sequence) + 8, firstBad);  // the note's index
  }
};
