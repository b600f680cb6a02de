//! Turns a time into a height, by bisecting whatever knows the times of some heights.

use super::{Height, HeightRange};

/// The height after the last block of `heights` that is known to be from before `time`, or else their first.
///
/// `first_in` gives the height and the time of a range's first block that the caller knows of, if there is one.
pub async fn end_of_earlier<E>(
    heights: HeightRange,
    time: i64,
    first_in: impl AsyncFn(HeightRange) -> Result<Option<(Height, i64)>, E>,
) -> Result<Height, E> {
    let (mut low, mut high) = (heights.from, heights.to.saturating_add(1));
    while low < high {
        let middle = low.midpoint(high);
        let found = match first_in(HeightRange::new(middle, high - 1)).await? {
            // A genesis block has no time, and counts with the block after it.
            Some((genesis, 0)) if genesis < heights.to => {
                let next = first_in(HeightRange::new(genesis + 1, heights.to)).await?;
                next.map(|(_, time)| (genesis, time))
            }
            found => found,
        };
        match found {
            Some((height, own)) if own < time => low = height + 1,
            _ => high = middle,
        }
    }
    Ok(low)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn it_passes_over_gaps_and_counts_a_genesis_with_the_next_block() {
        let known = [(0, 0), (1, 100), (4, 110), (5, 0), (6, 200), (7, 200), (10, 300)];
        let first_in = async |heights: HeightRange| {
            Ok::<_, ()>(known.into_iter().find(|(height, _)| heights.contains(*height)))
        };
        let end = |time| end_of_earlier(HeightRange::new(0, 11), time, first_in).now_or_never();
        let times = [50, 100, 101, 111, 200, 201, 301];
        assert_eq!(times.map(end), [0, 0, 2, 5, 5, 8, 11].map(|height| Some(Ok(height))));
    }
}
