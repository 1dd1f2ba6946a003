//! A slow inflater that says where the bits went (RFC 1951).

#[derive(Default)]
pub struct Spending {
    pub plain: Vec<u8>,
    /// For each plain byte, the bits of the literal or match that begins there.
    pub bits: Vec<usize>,
    /// With the blocks' headers and ends, but without the padding before stored data.
    pub total: usize,
}

struct Reader<'a> {
    wire: &'a [u8],
    at: usize,
}

/// Its symbols in the order of their codes, and how many have each length.
struct Code(Vec<usize>, [usize; 16]);

impl Code {
    fn new(lengths: &[usize]) -> Self {
        let mut symbols: Vec<_> = (0..lengths.len()).filter(|symbol| lengths[*symbol] > 0).collect();
        symbols.sort_by_key(|symbol| lengths[*symbol]);
        let mut counts = [0; 16];
        lengths.iter().for_each(|length| counts[*length] += 1);
        Self(symbols, counts)
    }
}

impl Reader<'_> {
    fn bits(&mut self, count: usize) -> usize {
        self.at += count;
        (self.at - count..self.at)
            .rfold(0, |value, at| value << 1 | usize::from(self.wire[at / 8] >> (at % 8) & 1))
    }

    fn symbol(&mut self, Code(symbols, counts): &Code) -> usize {
        let (mut rank, mut shorter) = (0, 0);
        for &count in &counts[1..] {
            rank = rank << 1 | self.bits(1);
            if rank < count {
                return symbols[shorter + rank];
            }
            (rank, shorter) = (rank - count, shorter + count);
        }
        panic!("an unused code")
    }

    /// A length less 3, or a distance less 1, whose symbols come in groups that share an exponent.
    fn value(&mut self, index: usize, group: usize) -> usize {
        let extra = (index / group).saturating_sub(1);
        ((index - extra * group) << extra) + self.bits(extra)
    }

    fn fixed_codes() -> [Code; 2] {
        [Code::new(&[&[8; 144][..], &[9; 112], &[7; 24], &[8; 8]].concat()), Code::new(&[5; 32])]
    }

    fn dynamic_codes(&mut self) -> [Code; 2] {
        let (literals, distances, listed) = (self.bits(5) + 257, self.bits(5) + 1, self.bits(4) + 4);
        let mut lengths = [0; 19];
        for symbol in &[16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15][..listed] {
            lengths[*symbol] = self.bits(3);
        }
        let (code, mut lengths) = (Code::new(&lengths), Vec::new());
        while lengths.len() < literals + distances {
            let (length, times) = match self.symbol(&code) {
                16 => (lengths[lengths.len() - 1], 3 + self.bits(2)),
                17 => (0, 3 + self.bits(3)),
                18 => (0, 11 + self.bits(7)),
                length => (length, 1),
            };
            lengths.resize(lengths.len() + times, length);
        }
        [Code::new(&lengths[..literals]), Code::new(&lengths[literals..])]
    }
}

/// Takes raw deflate that ends in a sync flush.
pub fn spending(wire: &[u8]) -> Spending {
    let (mut reader, mut padding) = (Reader { wire, at: 0 }, 0);
    let Spending { mut plain, mut bits, .. } = Spending::default();
    while reader.at < 8 * wire.len() {
        let [literals, distances] = match reader.bits(3) {
            0 => {
                padding += reader.at.wrapping_neg() % 8;
                reader.at = reader.at.next_multiple_of(8);
                let len = reader.bits(32) & 0xffff;
                plain.extend((0..len).map(|_| reader.bits(8) as u8));
                bits.resize(plain.len(), 8);
                continue;
            }
            2 => Reader::fixed_codes(),
            _ => reader.dynamic_codes(),
        };
        loop {
            let start = reader.at;
            match reader.symbol(&literals) {
                256 => break,
                byte @ ..256 => plain.push(byte as u8),
                symbol => {
                    let len = if symbol == 285 { 258 } else { 3 + reader.value(symbol - 257, 4) };
                    let index = reader.symbol(&distances);
                    let distance = 1 + reader.value(index, 2);
                    (0..len).for_each(|_| plain.push(plain[plain.len() - distance]));
                }
            }
            bits.push(reader.at - start);
            bits.resize(plain.len(), 0);
        }
    }
    Spending { plain, bits, total: reader.at - padding }
}
