//! Reads that are too large to hold at once, in pages of a bounded size.

const PAGE_BYTES: usize = 768 << 10;
const MAX_ITEMS: usize = 256;

/// How many items to ask for. Nobody knows their size beforehand, so it goes by those of the page before.
#[derive(Clone, Copy)]
pub struct PageSize {
    items: usize,
}

impl Default for PageSize {
    fn default() -> Self {
        Self { items: 16 }
    }
}

impl PageSize {
    pub fn get(self) -> usize {
        self.items
    }

    pub fn fit(&mut self, items: usize, bytes: usize) {
        self.items = (PAGE_BYTES * items / bytes.max(1)).clamp(1, MAX_ITEMS.min(8 * self.items));
    }
}
