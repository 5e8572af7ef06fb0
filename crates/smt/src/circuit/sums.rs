//! Sums, as linear forms over bits.
//!
//! Bit `i` of a sum depends only on its form modulo 2^(i+1), so forms that agree that far share the
//! node. A 32-bit sum is thus the low half of the 64-bit one. An operand that is itself a sum gives
//! its form, so neither the order of additions matters, nor how a constant factor is spelled.

use std::rc::Rc;

use foldhash::HashMap;

use super::words::{as_constant, constant, shifted_left};
use super::{Atom, Bit, Circuit, Node, Word, ones, transposed};

/// A longer form is not taken into another, which bounds the work of one sum.
const MAX_TERMS: usize = 2048;
/// The most sums that are tried as the meaning of one word.
const MAX_READINGS: usize = 16;

/// `constant + Σ factor × bit`, modulo 2^64. The bits ascend, and no factor is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    pub terms: Rc<[(Bit, u64)]>,
    pub constant: u64,
}

/// A word that equals a form, wherever the premises are set.
struct Reading {
    form: Form,
    word: Word,
    premises: Vec<Bit>,
}

#[derive(Default)]
pub(super) struct Sums {
    words: HashMap<Form, Word>,
    /// The nodes that may be one bit of a sum, by the bit below and by its samples.
    parts: HashMap<(Bit, u64), Vec<Bit>>,
    /// Each with the place that the bit has in its word.
    readings: HashMap<Bit, Vec<(Rc<Reading>, u8)>>,
    pub size: usize,
}

/// A form in the making, with the assumptions that it rests on beyond its words.
#[derive(Default)]
struct Draft {
    terms: Vec<(Bit, u64)>,
    constant: u64,
    premises: Vec<Bit>,
}

impl Draft {
    fn add(&mut self, bit: Bit, factor: u64) {
        match bit.value() {
            Some(is_set) => self.constant = self.constant.wrapping_add(factor * u64::from(is_set)),
            None => self.terms.push((bit, factor)),
        }
    }

    fn add_bits(&mut self, bits: &[Bit], factor: u64) {
        bits.iter().enumerate().for_each(|(index, &bit)| self.add(bit, factor << index));
    }

    fn finish(&mut self, bits: usize) -> Form {
        let mask = u64::MAX >> (64 - bits);
        self.terms.sort_by_key(|term| term.0);
        let total = |same: &[(Bit, u64)]| {
            (same[0].0, same.iter().fold(0u64, |all, term| all.wrapping_add(term.1)) & mask)
        };
        let terms = self.terms.chunk_by(|a, b| a.0 == b.0).map(total);
        Form { terms: terms.filter(|term| term.1 != 0).collect(), constant: self.constant & mask }
    }
}

impl Form {
    /// How many of the low bits get at most one summand, and so no carry.
    fn plain_bits(&self) -> usize {
        let note = |(seen, clashes), term: &(Bit, u64)| (seen | term.1, clashes | seen & term.1);
        self.terms.iter().fold((self.constant, 0u64), note).1.trailing_zeros() as usize
    }

    /// How many of the low bits can ever be set.
    fn used_bits(&self) -> usize {
        let factors = self.terms.iter().map(|term| u128::from(term.1));
        let most = factors.sum::<u128>() + u128::from(self.constant);
        (128 - most.leading_zeros() as usize).min(64)
    }

    /// The most bits modulo which both are the same form.
    fn agreement(&self, other: &Self) -> usize {
        let (mut differences, mut theirs) = (self.constant ^ other.constant, &other.terms[..]);
        for &(bit, mut factor) in self.terms.iter() {
            while let [(their_bit, their_factor), rest @ ..] = theirs
                && *their_bit <= bit
            {
                match *their_bit == bit {
                    true => factor ^= their_factor,
                    false => differences |= their_factor,
                }
                theirs = rest;
            }
            differences |= factor;
        }
        theirs.iter().fold(differences, |all, term| all | term.1).trailing_zeros() as usize
    }
}

impl Circuit {
    /// `Σ factor × word`, in its low 32 or 64 bits. The words are resolved.
    pub(super) fn sum(&mut self, parts: &[(&Word, u64)], bits: usize) -> Word {
        let (low, mut premises) = self.form(parts, 32);
        let mut word = self.bits_of(&low);
        if bits == 32 {
            word[32..].fill(Bit::ZERO);
            return self.resolved(&word);
        }
        let (form, more) = self.form(parts, 64);
        let whole = self.bits_of(&form);
        word[32..].copy_from_slice(&whole[32..]);
        if word != whole {
            premises.extend(more);
            premises.sort_unstable();
            premises.dedup();
            self.note(Reading { form, word, premises });
        }
        self.resolved(&word)
    }

    /// A word as a form, so that addresses can be told apart by their constants.
    pub fn linear(&self, word: &Word) -> Form {
        let mut draft = Draft::default();
        self.expand(&mut draft, &self.resolved(word), 1, 64);
        draft.finish(64)
    }

    fn form(&mut self, parts: &[(&Word, u64)], bits: usize) -> (Form, Vec<Bit>) {
        let mut draft = Draft::default();
        parts.iter().for_each(|&(word, factor)| draft.add_bits(&word[..bits], factor));
        let plain = draft.finish(bits);
        if plain.plain_bits() == 64 {
            return (plain, Vec::new());
        }
        let mut draft = Draft::default();
        parts.iter().for_each(|&(word, factor)| self.expand(&mut draft, word, factor, bits));
        let mut form = draft.finish(bits);
        // Where a long sum is cut off must not depend on when its constants are added.
        if form.terms.len() > MAX_TERMS {
            let mut short = Draft { constant: form.constant, ..Draft::default() };
            short.add_bits(&self.bits_of(&Form { constant: 0, ..form }), 1);
            form = short.finish(bits);
        }
        (form, draft.premises)
    }

    /// Adds the low bits of a word: as a form if from some place up they are those of a sum.
    fn expand(&self, draft: &mut Draft, word: &Word, factor: u64, bits: usize) {
        let Some((reading, start)) = self.reading(&word[..bits]) else {
            return draft.add_bits(&word[..bits], factor);
        };
        let resolve = |draft: &mut Draft, bit: Bit| {
            let resolved = self.known.resolve(bit);
            if resolved != bit {
                draft.premises.push(bit.inverted_if(resolved == Bit::ZERO));
            }
            resolved
        };
        draft.premises.extend(&reading.premises);
        reading.word[..bits - start].iter().for_each(|&bit| _ = resolve(draft, bit));
        draft.add_bits(&word[..start], factor);
        let factor = factor << start;
        draft.add(Bit::ONE, reading.form.constant.wrapping_mul(factor));
        for &(bit, own) in reading.form.terms.iter() {
            let bit = resolve(draft, bit);
            draft.add(bit, own.wrapping_mul(factor));
        }
    }

    /// A sum whose low bits are the high ones of these, and where they start.
    fn reading(&self, bits: &[Bit]) -> Option<(&Reading, usize)> {
        let top = bits.iter().rposition(|bit| bit.value().is_none())?;
        self.sums.readings.get(&bits[top])?.iter().find_map(|(reading, place)| {
            let start = top.checked_sub((*place).into())?;
            let is_same = |(&own, &bit)| self.known.resolve(own) == bit;
            let holds = reading.word.iter().zip(&bits[start..]).rev().all(is_same)
                && reading.premises.iter().all(|&bit| self.known.resolve(bit) == Bit::ONE);
            holds.then_some((&**reading, start))
        })
    }

    fn note(&mut self, reading: Reading) {
        let (first, reading) = (reading.form.plain_bits(), Rc::new(reading));
        let places = (first..64).filter(|&place| reading.word[place].value().is_none());
        for place in places.filter(|_| reading.form.terms.len() <= MAX_TERMS) {
            let all = self.sums.readings.entry(reading.word[place]).or_default();
            let is_it = |(it, _): &(Rc<Reading>, u8)| {
                (&it.word, &it.premises, &it.form)
                    == (&reading.word, &reading.premises, &reading.form)
            };
            if all.len() < MAX_READINGS && !all.iter().any(is_it) {
                all.push((reading.clone(), place as u8));
            }
        }
    }

    /// The bits of a form, whatever is assumed.
    fn bits_of(&mut self, form: &Form) -> Word {
        let plain = form.plain_bits();
        if let Some(word) = self.sums.words.get(form) {
            return *word;
        }
        let mut word = constant(form.constant);
        word[plain..].fill(Bit::ZERO);
        for &(bit, factor) in form.terms.iter() {
            ones(factor).take_while(|&place| place < plain).for_each(|place| word[place] = bit);
        }
        if plain == 64 {
            return word;
        }
        let mut values = [form.constant; 64];
        for &(bit, factor) in form.terms.iter() {
            ones(self.samples(bit)).for_each(|at| values[at] = values[at].wrapping_add(factor));
        }
        self.atoms.push(Atom::Sum(form.clone()));
        let (samples, mut agreements) = (transposed(values), HashMap::default());
        for place in plain..form.used_bits() {
            let key = (if place == 0 { Bit::ZERO } else { word[place - 1] }, samples[place]);
            let is_it = |bit: &&Bit| {
                let Node::Part(atom, own) = self.nodes[bit.node()] else { return false };
                let Atom::Sum(other) = &self.atoms[atom as usize] else { return false };
                usize::from(own) == place
                    && *agreements.entry(atom).or_insert_with(|| form.agreement(other)) > place
            };
            let found = self.sums.parts.get(&key).and_then(|all| all.iter().find(is_it)).copied();
            word[place] = found.unwrap_or_else(|| {
                let node = Node::Part(self.atoms.len() as u32 - 1, place as u8);
                let bit = self.push(node, samples[place]);
                self.sums.parts.entry(key).or_default().push(bit);
                bit
            });
        }
        self.sums.size += form.terms.len() / 4;
        self.sums.words.insert(form.clone(), word);
        self.note(Reading { form: form.clone(), word, premises: Vec::new() });
        word
    }

    /// `a × b`, in its low 32 or 64 bits. The words are resolved.
    pub(super) fn product(&mut self, a: &Word, b: &Word, bits: usize) -> Word {
        let cut =
            |word: &Word| std::array::from_fn(|at| if at < bits { word[at] } else { Bit::ZERO });
        let (a, b): (Word, Word) = (cut(a), cut(b));
        match (as_constant(&a), as_constant(&b)) {
            (_, Some(factor)) => return self.scaled(&a, factor, bits),
            (Some(factor), _) => return self.scaled(&b, factor, bits),
            _ => {}
        }
        let most =
            |word: &Word| word.iter().rfold(0, |all, &bit| all << 1 | u128::from(bit != Bit::ZERO));
        let used = (128 - (most(&a) * most(&b)).leading_zeros() as usize).min(bits);
        let (first, second) = (a.min(b), a.max(b));
        let [x, y] = [&first, &second].map(|word| self.sampled(word));
        let samples = transposed(std::array::from_fn(|at| x[at].wrapping_mul(y[at])));
        self.atoms.push(Atom::Product([first, second].into()));
        let (mut word, mut below) = (constant(0), Bit::ZERO);
        for place in 0..used {
            let key = [below, first[place], second[place]];
            below = self.products.get(&key).copied().unwrap_or_else(|| {
                let node = Node::Part(self.atoms.len() as u32 - 1, place as u8);
                let bit = self.push(node, samples[place]);
                self.products.insert(key, bit);
                bit
            });
            word[place] = below;
        }
        if bits == 64 {
            word[..32].copy_from_slice(&self.product(&a, &b, 32)[..32]);
        }
        self.resolved(&word)
    }

    fn scaled(&mut self, word: &Word, factor: u64, bits: usize) -> Word {
        if !factor.is_power_of_two() {
            return self.sum(&[(word, factor)], bits);
        }
        let mut word = shifted_left(word, factor.ilog2() as usize);
        word[bits..].fill(Bit::ZERO);
        word
    }
}
